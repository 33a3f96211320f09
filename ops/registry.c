// The op registry: a linear search through the users' types, then a hash table of the built-in
// ones.
#include "ops/registry.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/lock.h"
#include "ops/families.h"

enum {
  MAX_USER_OPS = 4096,
  BUILT_IN_SLOTS = 1024,  // Several times the number of built-in types.
};

#define FAMILY(name) oar_##name##_ops,
static const oar_op_def *const *const families[] = {OAR_FAMILIES(FAMILY)};

// Entries are only ever added, so readers need no lock.
static const oar_op_def *user_ops[MAX_USER_OPS];
static atomic_size_t user_op_count;

// Comparing the first letters saves most calls of strcmp().
static bool has_type(const oar_op_def *def, const char *type) {
  return *def->type == *type && strcmp(def->type, type) == 0;
}

static const oar_op_def *find_user_op(const char *type) {
  for (size_t i = 0; i < user_op_count; i++) {
    if (has_type(user_ops[i], type)) return user_ops[i];
  }
  return NULL;
}

// Open addressing with linear probing. The table is static, so a lookup cannot run out of memory.
static const oar_op_def *built_in_ops[BUILT_IN_SLOTS];

// Returns the slot that holds the type, or else the empty slot where it belongs.
static const oar_op_def **built_in_slot(const char *type) {
  size_t hash = 0;
  for (const char *c = type; *c; c++) hash = 31 * hash + (unsigned char)*c;
  for (;; hash++) {
    const oar_op_def **slot = &built_in_ops[hash % BUILT_IN_SLOTS];
    if (!*slot || has_type(*slot, type)) return slot;
  }
}

static void index_built_in_ops(void) {
  for (size_t i = 0; i < OAR_COUNT(families); i++) {
    for (const oar_op_def *const *def = families[i]; *def; def++) {
      *built_in_slot((*def)->type) = *def;
    }
  }
}

static const oar_op_def *find_built_in(const char *type) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, index_built_in_ops);
  return *built_in_slot(type);
}

static const oar_op_def *find(const char *type) {
  const oar_op_def *def = find_user_op(type);
  return def ? def : find_built_in(type);
}

static const oar_op_def *at(size_t index) {
  for (size_t i = 0; i < OAR_COUNT(families); i++) {
    for (const oar_op_def *const *def = families[i]; *def; def++) {
      if (index-- == 0) return *def;
    }
  }
  return index < user_op_count ? user_ops[index] : NULL;
}

const oar_op_registry oar_ops = {.find = find, .find_built_in = find_built_in, .at = at};

oar_error *oar_registry_add(const oar_op_def *def) {
  static oar_lock lock;
  oar_error *error = NULL;
  oar_lock_acquire(&lock);
  if (find_user_op(def->type)) {
    error = oar_errorf(OAR_ERROR_ARGUMENT, "is registered already");
  } else if (user_op_count == MAX_USER_OPS) {
    error = oar_errorf(OAR_ERROR_ARGUMENT, "%d op types are registered already", MAX_USER_OPS);
  } else {
    user_ops[user_op_count] = def;
    user_op_count++;
  }
  oar_lock_release(&lock);
  return error;
}
