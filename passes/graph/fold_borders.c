// A border moves the origin of the base image or of the window grid, and so changes the padding.
#include "passes/graph/fold_borders.h"

#include "ops/primitive/view.h"
#include "passes/graph/views.h"

// A rectangle of an image's pixels, in every image of the batch and with all the channels.
typedef struct {
  int64_t first[2], size[2];
} rectangle;

// Returns whether a slice or an unslice selects a rectangle of `image`. Its whole tensor has the
// image's elements, but lacks the width if the layers are 1-D.
static bool find_rectangle(const oar_op *op, const oar_type *whole, const oar_type *image,
                           rectangle *found) {
  const int64_t *shape = image->shape;
  const oar_type line = {.rank = 3, .shape = {shape[0], shape[1], shape[3]}};
  if (!oar_same_shape(whole, image) && !oar_same_shape(whole, &line)) return false;
  const oar_view all = oar_view_dense(whole), part = oar_view_slice(op, &all);
  if (!oar_product(part.shape, part.rank)) return false;
  for (int axis = 0; axis < part.rank; axis++) {
    bool is_spatial = axis > 0 && axis < part.rank - 1;
    if (part.strides[axis] != all.strides[axis]) return false;
    if (!is_spatial && part.shape[axis] != all.shape[axis]) return false;
  }
  int64_t pixel = part.offset / shape[3];
  *found = (rectangle){.first = {pixel / shape[2], pixel % shape[2]},
                       .size = {part.shape[1], part.rank == 4 ? part.shape[2] : 1}};
  return true;
}

static oar_value *find_unpadded(oar_builder *b, const oar_value *image, rectangle *inside) {
  const oar_value *padded = oar_under_reshapes(image);
  if (padded->op->def->kind != OAR_KIND_UNSLICE || image->type.rank != 4) return NULL;
  if (!find_rectangle(padded->op, &padded->type, &image->type, inside)) return NULL;
  const int64_t shape[] = {image->type.shape[0], inside->size[0], inside->size[1],
                           image->type.shape[3]};
  return oar_reshape_to(b, padded->op->inputs[0], 4, shape);
}

// Restricts x, or else the output, to a rectangle. Returns false, and changes nothing, if the
// padding would leave its range.
static bool restrict_to(oar_window *w, bool is_x, const rectangle *part) {
  oar_window restricted = *w;
  bool is_base_image = is_x != w->transposed;
  for (int i = 0; i < 2; i++) {
    oar_window_axis *axis = &restricted.axes[i];
    axis->padding += is_base_image ? part->first[i] : -part->first[i] * axis->stride;
    if (axis->padding < 0 || axis->padding > OAR_MAX_WINDOW_ATTRIBUTE) return false;
    *(is_x ? &axis->in_size : &axis->out_size) = part->size[i];
  }
  *w = restricted;
  return true;
}

oar_value *oar_unpadded_image(oar_builder *b, const oar_value *image) {
  return find_unpadded(b, image, &(rectangle){0});
}

void oar_fold_padding(oar_builder *b, oar_window *w, oar_value **inputs, int index) {
  rectangle inside;
  oar_value *unpadded = find_unpadded(b, inputs[index], &inside);
  if (unpadded && restrict_to(w, index == OAR_WINDOW_X, &inside)) inputs[index] = unpadded;
}

bool oar_fold_crop(oar_window *w, const oar_op *slice, const oar_value *image) {
  rectangle part;
  return find_rectangle(slice, &slice->inputs[0]->type, &image->type, &part) &&
         restrict_to(w, false, &part);
}
