// Words the hint that ends a message about an unknown name.
#include "base/suggest.h"

oar_phrase oar_suggestion_phrase(const oar_suggestion *suggestion) {
  if (!suggestion->nearest) return (oar_phrase){.text = ""};
  return oar_phrasef("; did you mean \"%s\"?", suggestion->nearest);
}
