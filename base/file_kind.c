// Tells file formats apart by their magic numbers, as file(1) does, and holds the advice for
// converting each.
#include "base/file_kind.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

// A family is a group of formats that get the same advice.
typedef enum {
  OTHER,
  SPREADSHEET,
  DATA_FRAME,
  DOCUMENT,
  MARKUP,
  MEDIA,
  CONTAINER,
  PICKLE,
  PYTORCH,
  ONNX,
  ARCHIVE,
  GZIP,
  WIDE_TEXT,
  LFS_POINTER,
  ARRAYS,
  SAFETENSORS,
} family;

// A file format. Its name completes "the file is ...", and is NULL if the format is unknown.
typedef struct {
  const char *name;
  family family;
} kind;

// ---- Advice -------------------------------------------------------------------------------------

// What to do with a file that was given as data, as weights or as a model.
typedef struct {
  const char *data, *weights, *model;
} advice;

#define FOR_EVERY_USE(clause) \
  { .data = (clause), .weights = (clause), .model = (clause) }

// Where a family has no advice for a use, the advice of OTHER applies.
static const advice advice_by_family[] = {
    [OTHER] = {.data = "save a table as CSV, or an array as .npy",
               .weights = "give a run's checkpoint, or weights that were saved as safetensors",
               .model = "give a .pbtxt or .pb file"},
    [SPREADSHEET] = {.data = "save the sheet as CSV in UTF-8"},
    [DATA_FRAME] = {.data = "save the table as CSV, as with pandas' to_csv(index=False)"},
    [DOCUMENT] = {.data = "save a table as CSV, or text as plain UTF-8"},
    [MARKUP] = {.data = "save the table as CSV"},
    [MEDIA] = {.data = "decode the samples into one array, and save that with numpy.save()"},
    [CONTAINER] =
        {.data = "save its arrays with numpy.save(), or a table as CSV",
         .weights = "save its tensors as safetensors, under the model's names",
         .model = "export the model to ONNX, and convert that with python -m oarlock.onnx import"},
    [PICKLE] = {.data =
                    "load it in Python, and save its arrays with numpy.save(), or a table as CSV",
                .weights = "load it in Python, and save its tensors as safetensors"},
    [PYTORCH] =
        {.data = "load it with torch.load(), and save its tensors with numpy.save()",
         .weights = "load it with torch.load(), and save the state dict with "
                    "safetensors.torch.save_file()",
         .model =
             "export it with torch.onnx.export(), and convert that with python -m oarlock.onnx "
             "import"},
    [ONNX] = {.weights = "convert it with python -m oarlock.onnx import, which writes its weights",
              .model = "convert it with python -m oarlock.onnx import"},
    [ARCHIVE] = FOR_EVERY_USE("unpack it"),
    [GZIP] = FOR_EVERY_USE("unpack it with gunzip"),
    [WIDE_TEXT] = {.data = "save it as UTF-8", .model = "save it as UTF-8"},
    [LFS_POINTER] = FOR_EVERY_USE("fetch the file itself with git lfs pull"),
    [ARRAYS] = {.weights = "save the arrays with safetensors.numpy.save_file()"},
    [SAFETENSORS] = {0},
};

static const char *advice_for(family of, oar_file_use use) {
  switch (use) {
    case OAR_USE_DATA: return advice_by_family[of].data;
    case OAR_USE_WEIGHTS: return advice_by_family[of].weights;
    case OAR_USE_MODEL: return advice_by_family[of].model;
  }
  return NULL;
}

// ---- Signatures ---------------------------------------------------------------------------------

// The `size` bytes that files of one format have at a fixed offset.
typedef struct {
  size_t offset;
  const char *bytes;
  size_t size;
  kind kind;
} signature;

#define SIGNATURE(at, literal, name, family)                                                  \
  {                                                                                           \
    .offset = (at), .bytes = (literal), .size = sizeof(literal) - 1, .kind = { name, family } \
  }

static const char utf16[] = "text in UTF-16 rather than UTF-8";
static const char utf32[] = "text in UTF-32 rather than UTF-8";

// The first match wins. No signature may match the start of a table or of a binary model, so a
// magic number of only a few letters is extended by the bytes that follow it in real files.
static const signature signatures[] = {
    SIGNATURE(4, "\0\0\0\0{", "a safetensors checkpoint", SAFETENSORS),
    SIGNATURE(0, "\x93NUMPY", "a NumPy array", ARRAYS),
    SIGNATURE(0, "\0\0\x08", "an IDX array", ARRAYS),
    SIGNATURE(0, "\xd0\xcf\x11\xe0", "an older Excel or Office file (.xls, .doc)", SPREADSHEET),
    SIGNATURE(0, "PAR1\x15", "a Parquet file", DATA_FRAME),
    SIGNATURE(0, "PAR1\0", "a Parquet file", DATA_FRAME),
    SIGNATURE(0, "ARROW1\0", "an Arrow or Feather file", DATA_FRAME),
    SIGNATURE(0, "FEA1\0", "a Feather file", DATA_FRAME),
    SIGNATURE(0, "Obj\1", "an Avro file", DATA_FRAME),
    SIGNATURE(0, "SQLite format 3\0", "an SQLite database", DATA_FRAME),
    SIGNATURE(8, "DUCK\x40\0", "a DuckDB database", DATA_FRAME),
    SIGNATURE(0, "<stata_dta>", "a Stata file", DATA_FRAME),
    SIGNATURE(0, "$FL2@(#)", "an SPSS file", DATA_FRAME),
    SIGNATURE(12, "\xc2\xea\x81\x60\xb3\x14\x11\xcf", "a SAS file", DATA_FRAME),
    SIGNATURE(0, "X\n\0\0\0", "an R data file", DATA_FRAME),
    SIGNATURE(4, "\nX\n\0\0\0", "an R data file", DATA_FRAME),
    SIGNATURE(0, "%PDF-", "a PDF document", DOCUMENT),
    SIGNATURE(0, "{\\rtf", "an RTF document", DOCUMENT),
    SIGNATURE(0, "\x89PNG", "a PNG image", MEDIA),
    SIGNATURE(0, "\xff\xd8\xff", "a JPEG image", MEDIA),
    SIGNATURE(0, "GIF87a", "a GIF image", MEDIA),
    SIGNATURE(0, "GIF89a", "a GIF image", MEDIA),
    SIGNATURE(0, "II*\0", "a TIFF image", MEDIA),
    SIGNATURE(0, "MM\0*", "a TIFF image", MEDIA),
    SIGNATURE(8, "WEBPVP8", "a WebP image", MEDIA),
    SIGNATURE(8, "WAVEfmt ", "a WAV recording", MEDIA),
    SIGNATURE(0, "fLaC\0", "a FLAC recording", MEDIA),
    SIGNATURE(0, "OggS\0", "an Ogg recording", MEDIA),
    SIGNATURE(0, "ID3\3", "an MP3 recording", MEDIA),
    SIGNATURE(0, "ID3\4", "an MP3 recording", MEDIA),
    SIGNATURE(0, "\x89HDF\r\n", "an HDF5 file", CONTAINER),
    SIGNATURE(0, "CDF\1", "a NetCDF file", CONTAINER),
    SIGNATURE(0, "CDF\2", "a NetCDF file", CONTAINER),
    SIGNATURE(0, "MATLAB 5.0 MAT-file", "a MATLAB file", CONTAINER),
    SIGNATURE(0, "MATLAB 7.3 MAT-file", "a MATLAB file", CONTAINER),
    SIGNATURE(0, "GGUF\2", "a GGUF file", CONTAINER),
    SIGNATURE(0, "GGUF\3", "a GGUF file", CONTAINER),
    SIGNATURE(3, "\0TFL3", "a TensorFlow Lite model", CONTAINER),
    SIGNATURE(0, "\x80\2\x8a\x0a\x6c\xfc\x9c\x46", "a PyTorch file (.pt)", PYTORCH),
    SIGNATURE(0, "\x80\2", "a Python pickle", PICKLE),
    SIGNATURE(0, "\x80\3", "a Python pickle", PICKLE),
    SIGNATURE(0, "\x80\4", "a Python pickle", PICKLE),
    SIGNATURE(0, "\x80\5", "a Python pickle", PICKLE),
    SIGNATURE(0, "\x1f\x8b", "a gzip archive", GZIP),
    SIGNATURE(0, "\x28\xb5\x2f\xfd", "compressed with zstd", ARCHIVE),
    SIGNATURE(4, "1AY&SY", "compressed with bzip2 (.bz2)", ARCHIVE),
    SIGNATURE(0, "\3757zXZ\0", "compressed with xz", ARCHIVE),
    SIGNATURE(0, "\4\x22\x4d\x18", "compressed with LZ4", ARCHIVE),
    SIGNATURE(0, "7z\xbc\xaf", "a 7z archive", ARCHIVE),
    SIGNATURE(0, "Rar!\x1a", "a RAR archive", ARCHIVE),
    SIGNATURE(257, "ustar\0", "a tar archive", ARCHIVE),
    SIGNATURE(257, "ustar  \0", "a tar archive", ARCHIVE),
    SIGNATURE(0, "version https://git-lfs.", "a Git LFS pointer", LFS_POINTER),
    SIGNATURE(0, "\xff\xfe\0\0", utf32, WIDE_TEXT),
    SIGNATURE(0, "\0\0\xfe\xff", utf32, WIDE_TEXT),
    SIGNATURE(0, "\xff\xfe", utf16, WIDE_TEXT),
    SIGNATURE(0, "\xfe\xff", utf16, WIDE_TEXT),
};

static bool has_at(const char *bytes, size_t size, size_t offset, const char *part, size_t length) {
  return offset + length <= size && memcmp(bytes + offset, part, length) == 0;
}

#define HAS_AT(bytes, size, offset, literal) \
  has_at(bytes, size, offset, literal, sizeof(literal) - 1)

// ---- Kinds that take more than one signature ----------------------------------------------------

// Many formats are zip archives. They are told apart by the names of their members, each of which
// follows a local header that starts with "PK\3\4".
static kind zip_kind(const char *bytes, size_t size) {
  enum { NAME_SIZE_OFFSET = 26, NAME_OFFSET = 30, SEARCH_LIMIT = 1 << 20 };
  static const struct {
    const char *pattern;
    kind kind;
  } members[] = {
      {"xl/*", {"an Excel workbook (.xlsx)", SPREADSHEET}},
      {"word/*", {"a Word document (.docx)", DOCUMENT}},
      {"ppt/*", {"a PowerPoint presentation (.pptx)", DOCUMENT}},
      {"Index/*.iwa", {"a Numbers or Pages document", SPREADSHEET}},
      {"*/data.pkl", {"a PyTorch file (.pt)", PYTORCH}},
      {"*/data/[0-9]", {"a PyTorch file (.pt)", PYTORCH}},
      {"model.weights.h5", {"a Keras model", CONTAINER}},
      {"*.npy", {"a NumPy archive (.npz)", ARRAYS}},
  };
  if (HAS_AT(bytes, size, NAME_OFFSET, "mimetypeapplication/vnd.oasis.opendocument.spreadsheet")) {
    return (kind){"an OpenDocument spreadsheet (.ods)", SPREADSHEET};
  }
  if (HAS_AT(bytes, size, NAME_OFFSET, "mimetypeapplication/vnd.oasis.opendocument.")) {
    return (kind){"an OpenDocument file", DOCUMENT};
  }
  const char *end = bytes + (size < SEARCH_LIMIT ? size : SEARCH_LIMIT);
  for (const char *at = bytes;; at++) {
    at = memmem(at, (size_t)(end - at), "PK\3\4", 4);
    if (!at || end - at < NAME_OFFSET) break;
    char name[256] = "";
    size_t length = (unsigned char)at[NAME_SIZE_OFFSET];
    if (length > (size_t)(end - at) - NAME_OFFSET) break;
    memcpy(name, at + NAME_OFFSET, length);
    for (size_t i = 0; i < sizeof members / sizeof *members; i++) {
      if (fnmatch(members[i].pattern, name, 0) == 0) return members[i].kind;
    }
  }
  return (kind){"a zip archive", ARCHIVE};
}

static size_t skip_space(const char *bytes, size_t size, size_t at) {
  while (at < size && bytes[at] && strchr(" \t\r\n", bytes[at])) at++;
  return at;
}

static kind markup_kind(const char *bytes, size_t size) {
  static const char *const tags[] = {"<!doctype html", "<html", "<table"};
  bool has_byte_order_mark = HAS_AT(bytes, size, 0, "\xef\xbb\xbf");
  size_t at = skip_space(bytes, size, has_byte_order_mark ? 3 : 0);
  for (size_t i = 0; i < sizeof tags / sizeof *tags; i++) {
    size_t length = strlen(tags[i]);
    if (at + length > size || strncasecmp(bytes + at, tags[i], length) != 0) continue;
    return (kind){"an HTML page", MARKUP};
  }
  if (HAS_AT(bytes, size, at, "<?xml")) return (kind){"an XML document", MARKUP};
  // JSON is recognised as an object with a quoted key, or an array that starts with such an object.
  if (HAS_AT(bytes, size, at, "[")) at = skip_space(bytes, size, at + 1);
  bool is_json =
      HAS_AT(bytes, size, at, "{") && HAS_AT(bytes, size, skip_space(bytes, size, at + 1), "\"");
  return is_json ? (kind){"a JSON document", MARKUP} : (kind){0};
}

// An ONNX file is a protobuf message that starts with its IR version. Many protobuf files start
// with a small integer, so ONNX is recognised by what follows: a known producer's name, or a graph.
static bool is_onnx(const char *bytes, size_t size) {
  static const char *const producers[] = {"pytorch", "tf2onnx", "skl2onnx", "keras2onnx",
                                          "onnx",    "Onnx",    "oarlock",  "PaddlePaddle"};
  enum { VERSION_TAG = 0x08, PRODUCER_TAG = 0x12, GRAPH_TAG = 0x3a, FIRST_VERSION = 3 };
  if (size < 4 || bytes[0] != VERSION_TAG || bytes[1] < FIRST_VERSION) return false;
  for (size_t i = 0; bytes[2] == PRODUCER_TAG && i < sizeof producers / sizeof *producers; i++) {
    if (has_at(bytes, size, 4, producers[i], strlen(producers[i]))) return true;
  }
  return bytes[2] == GRAPH_TAG;
}

// Without a byte-order mark, Latin letters in UTF-16 show as a NUL in every other byte.
static bool is_bare_utf16(const char *bytes, size_t size) {
  if (size < 4) return false;
  bool nul_first = !bytes[0] && bytes[1] && !bytes[2] && bytes[3];
  bool nul_second = bytes[0] && !bytes[1] && bytes[2] && !bytes[3];
  return nul_first || nul_second;
}

static kind kind_of(const char *bytes, size_t size) {
  for (const signature *s = signatures; s < signatures + sizeof signatures / sizeof *s; s++) {
    if (has_at(bytes, size, s->offset, s->bytes, s->size)) return s->kind;
  }
  if (HAS_AT(bytes, size, 0, "PK\3\4")) return zip_kind(bytes, size);
  if (HAS_AT(bytes, size, 0, "\xff\xff\xff\xff") && HAS_AT(bytes, size, 7, "\0\x10\0\0\0")) {
    return (kind){"an Arrow stream", DATA_FRAME};
  }
  if (HAS_AT(bytes, size, 0, "BM") && HAS_AT(bytes, size, 6, "\0\0\0\0")) {
    return (kind){"a BMP image", MEDIA};
  }
  if (HAS_AT(bytes, size, 0, "\0\0\0") && HAS_AT(bytes, size, 4, "ftyp")) {
    return (kind){"an MP4 video or a HEIF image", MEDIA};
  }
  if (is_onnx(bytes, size)) return (kind){"an ONNX model", ONNX};
  return is_bare_utf16(bytes, size) ? (kind){utf16, WIDE_TEXT} : markup_kind(bytes, size);
}

// ---- Exported functions -------------------------------------------------------------------------

const char *oar_file_kind(const void *start, size_t size) {
  kind found = kind_of(start, size);
  return found.family == MARKUP ? NULL : found.name;
}

const char *oar_markup_kind(const void *start, size_t size) {
  return markup_kind(start, size).name;
}

const char *oar_file_advice(const void *start, size_t size, oar_file_use use) {
  const char *own = advice_for(kind_of(start, size).family, use);
  return own ? own : advice_for(OTHER, use);
}

bool oar_is_safetensors(const void *start, size_t size) {
  return kind_of(start, size).family == SAFETENSORS;
}

bool oar_is_plain_text(const void *start, size_t size) {
  const unsigned char *bytes = start;
  for (size_t i = 0; i < size; i++) {
    if (bytes[i] < ' ' && bytes[i] != '\t' && bytes[i] != '\n' && bytes[i] != '\r') return false;
  }
  return true;
}
