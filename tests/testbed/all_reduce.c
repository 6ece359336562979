/* An MPI job with no Python in it. It fails unless the ranks' sum is right. */
#include <mpi.h>
#include <stdio.h>

#define COUNT (1 << 20)

int main(int argc, char **argv) {
    static float mine[COUNT], sum[COUNT];
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    mine[COUNT - 1] = 1;
    for (int step = 0; step < 4; step++)
        MPI_Allreduce(mine, sum, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
    puts("trained");
    return sum[COUNT - 1] != size;
}
