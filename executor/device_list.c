// Parses, completes and describes lists of devices. Names, defaults and the words in messages all
// come from the registry.
#include "executor/device_list.h"

#include <stdlib.h>
#include <string.h>

#include "executor/device_registry.h"

enum { MAX_ORDINAL_DIGITS = 9 };  // Any number of this length fits an int.

static bool has_ordinals(const oar_device_kind *kind) { return kind->count != NULL; }

// ---- Messages -----------------------------------------------------------------------------------

static oar_error *unknown_device(const char *name, size_t length) {
  const oar_device_entries registry = oar_device_registry();
  oar_phrase choices = {""};
  OAR_EACH (entry, registry) {
    const char *separator = entry == registry.items ? "" : ", or ";
    const char *ending = has_ordinals(entry->kind) ? ":0\" and so on" : "\"";
    choices = oar_phrasef("%s%s\"%s%s", choices.text, separator, entry->kind->name, ending);
  }
  return oar_errorf(OAR_ERROR_ARGUMENT, "unknown device \"%.*s\": use %s", (int)length, name,
                    choices.text);
}

static oar_error *mixed_kinds(void) {
  const oar_device_entries registry = oar_device_registry();
  oar_phrase choices = {""};
  OAR_EACH (entry, registry) {
    const char *separator = entry == registry.items ? "" : " or ";
    choices = oar_phrasef("%s%sall %s", choices.text, separator, entry->kind->plural);
  }
  return oar_errorf(OAR_ERROR_ARGUMENT, "a run's devices must be %s", choices.text);
}

// ---- Parsing ------------------------------------------------------------------------------------

// Whether the first `length` bytes of `name` name one device of `kind`: "KIND:N" if the kind has
// ordinals, and otherwise "KIND". If they do, stores N, or 0, in `ordinal`.
static bool names_device(const oar_device_kind *kind, const char *name, size_t length,
                         int *ordinal) {
  size_t prefix = strlen(kind->name);
  if (length < prefix || strncmp(name, kind->name, prefix) != 0) return false;
  *ordinal = 0;
  if (!has_ordinals(kind)) return length == prefix;

  if (name[prefix] != ':') return false;
  const char *number = name + prefix + 1;
  size_t digits = strspn(number, "0123456789");
  if (digits == 0 || digits > MAX_ORDINAL_DIGITS || number + digits != name + length) return false;
  *ordinal = (int)strtol(number, NULL, 10);
  return true;
}

static oar_error *add_device(oar_device_list *list, const oar_device_kind *kind, int ordinal) {
  if (list->count && list->kind != kind) return mixed_kinds();
  if (list->count == OAR_MAX_REPLICAS) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "a process can use at most %d devices", OAR_MAX_REPLICAS);
  }
  for (int i = 0; has_ordinals(kind) && i < list->count; i++) {
    if (list->ordinals[i] == ordinal) {
      return oar_errorf(OAR_ERROR_ARGUMENT, "%s:%d is listed twice", kind->name, ordinal);
    }
  }
  list->kind = kind;
  list->ordinals[list->count++] = ordinal;
  return NULL;
}

static oar_error *parse_device(oar_device_list *list, const char *name, size_t length) {
  const oar_device_entries registry = oar_device_registry();
  OAR_EACH (entry, registry) {
    int ordinal = 0;
    if (names_device(entry->kind, name, length, &ordinal)) {
      return add_device(list, entry->kind, ordinal);
    }
  }
  return unknown_device(name, length);
}

// The kind that `devices` names by itself, the default kind if it is NULL, or else NULL.
static const oar_device_kind *find_kind(const char *devices) {
  const oar_device_entries registry = oar_device_registry();
  OAR_EACH (entry, registry) {
    bool matches = devices ? strcmp(devices, entry->kind->name) == 0 : entry->is_default;
    if (matches) return entry->kind;
  }
  return NULL;
}

oar_error *oar_parse_devices(const char *devices, oar_device_list *list) {
  *list = (oar_device_list){.kind = find_kind(devices)};
  if (list->kind) {
    list->count = has_ordinals(list->kind) ? 0 : 1;
    return NULL;
  }
  const char *next = devices ? devices : "";
  while (true) {
    next += strspn(next, " ");
    size_t length = strcspn(next, ",");
    OAR_TRY(parse_device(list, next, length));
    if (next[length] != ',') return NULL;
    next += length + 1;
  }
}

// ---- Asking the hardware ------------------------------------------------------------------------

static oar_error *take_own_device(oar_device_list *list, const oar_communicator *processes,
                                  int visible) {
  list->count = 1;
  // A launcher may show each process only its own device.
  list->ordinals[0] = visible == 1 ? 0 : processes->local_rank;
  if (visible == 1 || processes->local_size <= visible) return NULL;
  return oar_errorf(OAR_ERROR_DEVICE, "%d processes on this machine, but only %d %s",
                    processes->local_size, visible, list->kind->plural);
}

oar_error *oar_complete_devices(oar_device_list *list, const oar_communicator *processes) {
  if (processes && list->count > 1) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "each of several processes takes one device, not %d",
                      list->count);
  }
  if (list->count) return NULL;
  int visible = 0;
  OAR_TRY(list->kind->count(&visible));
  if (processes) return take_own_device(list, processes, visible);
  list->count = (int)oar_min(visible, OAR_MAX_REPLICAS);
  for (int i = 0; i < list->count; i++) list->ordinals[i] = i;
  return NULL;
}

oar_error *oar_devices_describe(char **text) {
  const oar_device_entries registry = oar_device_registry();
  oar_text out = {0};
  OAR_EACH (entry, registry) entry->kind->list(&out);
  return oar_text_finish(&out, text);
}
