// A small classifier with its data, for the tests of training and of the command.
#ifndef OARLOCK_TESTS_TRAINER_FIXTURES_H_
#define OARLOCK_TESTS_TRAINER_FIXTURES_H_

#include "tests/base/process.h"

enum { FIXTURE_ROWS = 50, FIXTURE_EVAL_ROWS = 21, FIXTURE_FEATURES = 4, FIXTURE_CLASSES = 3 };

// A model with the inputs "x" and "label", dropout and Adam, which trains for 2 epochs in batches
// of 16. Its loss is on line 6.
extern const char fixture_classifier[];

// In each row, the feature at the label's index is clearly the largest.
typedef struct {
  float x[FIXTURE_ROWS][FIXTURE_FEATURES];
  int64_t label[FIXTURE_ROWS];
} fixture_data;
fixture_data fixture_make_data(void);

// A feed, with its shape as the last arguments.
#define FEED(name, dtype, data, ...)                                           \
  ((oar_feed){name, dtype, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
              (int64_t[]){__VA_ARGS__}, data})

// Saves a feed as an array, in the scratch file that has the feed's name.
testing_path fixture_save(oar_feed tensor);
// Writes the classifier as model.pbtxt, beside the four files that it names.
testing_path fixture_write_project(const fixture_data *data);

// Creates an executor with one thread for the text of a model.
oar_executor *fixture_executor(const char *model, uint64_t seed);
// Returns the bytes of all state tensors. The caller frees the result.
oar_text fixture_state(oar_executor *executor);
bool fixture_state_is(oar_executor *executor, const oar_text *state);
bool fixture_files_are_equal(const char *first, const char *second);
// Returns whether two scratch folders' checkpoints hold the same tensors, whatever their metadata.
bool fixture_checkpoints_agree(const char *first, const char *second);

// Returns the lines of a scratch folder's metrics.jsonl, as "SPLIT EPOCH STEP SAMPLES" joined by ",
// ".
oar_phrase fixture_schedule(const char *folder);
// Returns a value from a line of that file. Lines count from 0.
double fixture_metric(const char *folder, size_t line, const char *name);

#endif  // OARLOCK_TESTS_TRAINER_FIXTURES_H_
