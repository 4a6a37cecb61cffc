// The C API of multilayer networks for tables: float32, on the CPU. These calls allocate, and start
// `threads` threads of their own (0 for siluet_get_num_threads). No result depends on that number.
#ifndef SILUET_NETWORK_H_
#define SILUET_NETWORK_H_

#include "siluet/fused.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SILUET_MOST_LAYERS 1024
#define SILUET_MOST_UNITS 65536       // inputs, outputs, or in one layer
#define SILUET_MOST_FLOATS 268435456  // parameters, or activations in one batch

typedef SILUET_ENUM(siluet_task){SILUET_CLASSIFICATION, SILUET_REGRESSION} siluet_task;

typedef SILUET_ENUM(siluet_normalization){SILUET_NO_NORM, SILUET_BATCH_NORM,
                                          SILUET_LAYER_NORM} siluet_normalization;

// The suited kind is AlphaDropout for SELU, and else the plain one.
typedef SILUET_ENUM(siluet_dropout_kind){SILUET_SUITED_DROPOUT, SILUET_PLAIN_DROPOUT,
                                         SILUET_ALPHA_DROPOUT} siluet_dropout_kind;

// An input, as a function of one column x: start + slope * (x - low) from low to high, `below` and
// `above` beyond them, and `missing` for NaN. So one-hot codes and embeddings are never stored.
typedef struct siluet_feature {
  uint32_t column;
  float low;
  float high;
  float start;
  float slope;
  float below;
  float above;
  float missing;
} siluet_feature;

// The parameters go layer by layer: weights with a row for each input, a row of biases, and, in a
// hidden layer with a normalization, rows of its weight and bias and BatchNorm's mean and variance.
typedef struct siluet_network {
  siluet_task task;
  siluet_activation activation;
  double parameter;
  siluet_normalization normalization;
  size_t columns;
  const siluet_feature* features;  // with a count of 0, the inputs are the columns
  size_t feature_count;
  const size_t* hidden;  // the hidden layers' widths
  size_t hidden_count;
  size_t outputs;    // classes, or targets
  double smoothing;  // the share of each label that training spreads over all classes, and
                     // predicting undoes
  float* parameters;
} siluet_network;

typedef struct siluet_table {
  size_t rows;
  const float* x;        // [rows * columns]
  const float* targets;  // each row's class number, or [rows * outputs]
  const float* weights;  // [rows]; NULL for ones
} siluet_table;

// Some of a table's rows, by number.
typedef struct siluet_selection {
  const uint32_t* rows;
  size_t count;
} siluet_selection;

// The loss is the weighted mean of the cross-entropy, or of the squared error.
typedef struct siluet_progress {
  size_t epochs;      // finished
  bool is_epoch_end;  // or else the losses are an earlier epoch's
  double training_loss;
  double validation_loss;  // NaN without validation rows. For classes, the Brier score.
} siluet_progress;

typedef struct siluet_noise {
  double dropout;
  siluet_dropout_kind kind;
  uint64_t seed;
} siluet_noise;

// AdamW, with decays of 0.9 and 0.95.
typedef struct siluet_training {
  size_t max_epochs;
  size_t batch_size;  // at most: an epoch's batches are equally large
  double rate;
  bool is_annealed;  // rises for the first twentieth of the steps, and falls as a cosine
  double weight_decay;
  double
      input_scaling;  // each input gets a learned scale, at this multiple of the rate; 0 for none
  double averaging;   // the result averages about this share of the latest steps; 0 for the last
  siluet_noise noise;
  size_t patience;             // epochs without a better validation loss; 0 for no limit
  const float* class_weights;  // [outputs]; NULL for ones
  siluet_selection training;   // with a count of 0, all rows
  siluet_selection validation;
  // Called after each epoch and every 50 ms, on the calling thread. False ends the training.
  bool (*on_progress)(void* context, const siluet_progress* progress);
  void* context;
  int threads;
} siluet_training;

SILUET_API siluet_training siluet_default_training(void);

SILUET_API siluet_status siluet_network_parameter_count(const siluet_network* network,
                                                        size_t* count);

// Normal weights of variance gain^2 / fan_in, and zero biases. A gain of 0 is the one that gives
// each layer's sums a variance of 1: LeCun's for SELU, He's for ReLU.
SILUET_API siluet_status siluet_network_initialize(const siluet_network* network, double gain,
                                                   uint64_t seed);

// With validation rows, the parameters become those of the best epoch, and a classifier's are
// scaled so that its probabilities are calibrated on those rows. `best` (or NULL) gets that epoch's
// progress. If the loss diverges after a validated epoch in which it fell, training ends with the
// best epoch. If it diverges otherwise, the call fails and the parameters stay.
SILUET_API siluet_status siluet_network_train(const siluet_network* network, siluet_table table,
                                              const siluet_training* training,
                                              siluet_progress* best);

// `out` is [rows * outputs]: probabilities, or values.
SILUET_API siluet_status siluet_network_predict(const siluet_network* network, const float* x,
                                                size_t rows, float* out, int threads);

// ---- Diagnostics

typedef struct siluet_layer_signal {
  double mean;
  double variance;
  double gradient_norm;  // of the weights that lead to the layer
  double dead_share;     // of units whose slope is below 0.001 on every row
} siluet_layer_signal;

typedef struct siluet_diagnosis {
  siluet_layer_signal* layers;  // [1 + hidden_count]: the inputs, and then each hidden layer
  float* gradient;              // as the parameters; may be NULL
  double loss;
} siluet_diagnosis;

// One training pass with the table as its batch, which changes no parameter.
SILUET_API siluet_status siluet_network_diagnose(const siluet_network* network, siluet_table table,
                                                 siluet_noise noise, int threads,
                                                 siluet_diagnosis* diagnosis);

typedef struct siluet_moments {
  double mean;
  double variance;
} siluet_moments;

// The moments of f(z) for a normal z, by quadrature, to about 1e-7 of their scale.
SILUET_API siluet_status siluet_moments_after(siluet_activation activation, double parameter,
                                              siluet_moments z, siluet_moments* out);

// Where the moments of standard inputs end after many wide layers whose weights have this gain (0
// for the suited one). The variance is infinite if they grow without bound.
SILUET_API siluet_status siluet_fixed_point(siluet_activation activation, double parameter,
                                            double gain, siluet_moments* out);

#ifdef __cplusplus
}
#endif

#endif  // SILUET_NETWORK_H_
