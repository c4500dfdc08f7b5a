/* Calls the filter that build.py exports. */

#include <stdio.h>
#include <stdlib.h>

#include "libdenoise.h"

int main(void) {
    const double signal[] = {1, 2, 90, 4, 5, 6, -70, 8};
    const int64_t n = sizeof signal / sizeof *signal;
    char message[DENOISE_MESSAGE_SIZE];
    int64_t shape[1];
    double change;

    if (denoise_shapes(n, shape) != DENOISE_SUCCESS) return 1;
    double *smooth = malloc(shape[0] * sizeof *smooth);
    if (denoise_run(n, signal, 0.5, smooth, &change, message) != DENOISE_SUCCESS) {
        fprintf(stderr, "%s\n", message);
        return 1;
    }
    printf("C:    ");
    for (int64_t i = 0; i < shape[0]; i++) printf(" %g", smooth[i]);
    printf(" (largest change %g)\n", change);

    /* What Python would raise comes back as a code and a message. */
    if (denoise_run(n, signal, 7.0, smooth, &change, message) == DENOISE_RAISED) printf("%s\n", message);
    free(smooth);
    return 0;
}
