/* Calls the function of iterate.mlir, and checks it against plain loops. */

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { Rows = 5, Width = 64, Steps = 3 };

/* MLIR's descriptor of a memref of rank 2. */
typedef struct Matrix {
  float *allocated, *aligned;
  int64_t offset, sizes[2], strides[2];
} Matrix;

/* NOLINTNEXTLINE: MLIR chooses this name. */
void _mlir_ciface_iterate(Matrix *result, Matrix *x, Matrix *weight,
                          int64_t steps);

static float x[Rows][Width], weight[Width][Width];

static void applyLayer(float row[Width]) {
  double powers[Width], sum = 0;
  for (int col = 0; col < Width; ++col) {
    double score = 0;
    for (int k = 0; k < Width; ++k)
      score += (double)row[k] * weight[k][col];
    sum += powers[col] = exp(score);
  }
  for (int col = 0; col < Width; ++col)
    row[col] = (float)(powers[col] / sum);
}

int main(void) {
  for (int row = 0; row < Width; ++row)
    for (int col = 0; col < Width; ++col)
      weight[row][col] = 4 * sinf((float)(row * row + col * row + col));
  for (int row = 0; row < Rows; ++row)
    x[row][row] = 1;

  Matrix input = {*x, *x, 0, {Rows, Width}, {Width, 1}};
  Matrix weights = {*weight, *weight, 0, {Width, Width}, {Width, 1}};
  Matrix result;
  _mlir_ciface_iterate(&result, &input, &weights, Steps);

  int wrong = 0;
  for (int row = 0; row < Rows; ++row) {
    for (int step = 0; step < Steps; ++step)
      applyLayer(x[row]);
    for (int col = 0; col < Width; ++col)
      wrong += !(fabsf(result.aligned[row * Width + col] - x[row][col]) <=
                 1e-5F * x[row][col]);
  }
  free(result.allocated);
  printf("%d of %d elements differ after %d steps\n", wrong, Rows * Width,
         Steps);
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
