#include <siluet/siluet.h>
#include <stdio.h>

int main(void) {
  const float x[5] = {-4, -1.28F, 0, 1, 4};
  float y[5];
  if (siluet_forward(SILUET_SILU, 0, SILUET_FLOAT32, x, y, 5, NULL) != SILUET_OK) {
    fputs(siluet_last_error(), stderr);
    return 1;
  }
  for (int i = 0; i < 5; ++i) printf("%5.2f %7.4f\n", x[i], y[i]);
  return 0;
}
