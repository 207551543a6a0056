/* Calls the function that build.py exports. */
#include <stdio.h>

#include "classify.h"

int main(void) {
    const double points[3 * 2] = {1.0, 0.0, 0.0, 1.0, 0.1, 0.1}, temperature = 0.5;
    int64_t labels[3];
    double confidences[3];

    if (classify(points, &temperature, labels, confidences) != 0)
        return 1;
    for (int row = 0; row < 3; row++)
        printf("%d (%.6f) ", (int)labels[row], confidences[row]);
    printf("\n");
    return 0;
}
