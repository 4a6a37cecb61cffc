// Every formula. Include this once for each target, after that target's vocabulary; the files that
// it includes have no guards and no includes of their own.
//
// An activation is a class template on the vector type, built from its parameter if it has one,
// with
//   Value(range, x), Derivative(range, x)   which need not care for NaN
//   Reach()                                 the largest |x| of the Ordinary range
//
// Each notes its worst errors in float32, over all inputs and CPU targets, from `make sweep`.

// clang-format off
#include "math/arithmetic-inl.h"
#include "math/range-inl.h"
#include "math/exponent-inl.h"
#include "math/exp-inl.h"
#include "math/log1p-inl.h"
#include "math/normal-inl.h"
#include "math/philox-inl.h"

#include "formulas/evaluate-inl.h"
#include "formulas/linear-inl.h"
#include "formulas/elu-inl.h"
#include "formulas/sigmoid-inl.h"
#include "formulas/swish-inl.h"
#include "formulas/gelu-inl.h"

#include "formulas/gated-inl.h"
#include "formulas/norm-inl.h"
#include "formulas/dropout-inl.h"
// clang-format on
