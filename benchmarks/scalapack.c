/* Serves timed ScaLAPACK runs to scalapack.py, on a random float64 matrix.

   Arguments: qr|solve|cholesky|matmul, rows, columns, block size, rows of the process grid.
   Each byte on standard input is a command, and is answered by a line when it is done:
   'f' fills the matrix afresh, and 'r' runs the job. The end of the input ends the program. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void Cblacs_get(), Cblacs_gridinit(), Cblacs_gridinfo(), descinit_(), pdelset_();
void pdgeqrf_(), pdorgqr_(), pdgesv_(), pdpotrf_(), pdgemm_();
int numroc_();

static int ZERO = 0, ONE = 1;

/* A block-cyclic matrix: this rank's entries, and ScaLAPACK's descriptor. */
typedef struct {
    double *entries;
    size_t count;
    int height, layout[9];
} Matrix;

static Matrix distribute(int rows, int columns, int block, int grid) {
    int down, across, my_row, my_column, info;
    Cblacs_gridinfo(grid, &down, &across, &my_row, &my_column);
    Matrix x = {.height = numroc_(&rows, &block, &my_row, &ZERO, &down)};
    x.count = (size_t)x.height * numroc_(&columns, &block, &my_column, &ZERO, &across);
    x.entries = malloc((x.count + 1) * sizeof(double));
    int leading = x.height ? x.height : 1;
    descinit_(x.layout, &rows, &columns, &block, &block, &ZERO, &ZERO, &grid, &leading, &info);
    return x;
}

static void randomize(Matrix x) {
    for (size_t i = 0; i < x.count; i++) x.entries[i] = 2 * drand48() - 1;
}

/* A blocking broadcast would spin, and take a core from the contender whose turn it is. */
static int next_command(int rank) {
    int command = rank ? 0 : getchar(), arrived = 0;
    MPI_Request request;
    MPI_Ibcast(&command, 1, MPI_INT, 0, MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &arrived, MPI_STATUS_IGNORE), !arrived) usleep(2000);
    return command;
}

int main(int argc, char **argv) {
    int rank, ranks, grid, command;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const char *job = argv[1];
    int m = atoi(argv[2]), n = atoi(argv[3]), block = atoi(argv[4]), down = atoi(argv[5]);
    Cblacs_get(-1, 0, &grid);
    Cblacs_gridinit(&grid, "Row", down, ranks / down);
    Matrix a = distribute(m, n, block, grid), b = distribute(m, 1, block, grid);
    int is_product = !strcmp(job, "matmul");
    Matrix c = distribute(m, is_product ? n : 1, block, grid);
    int room = 2 * block * (a.height + n + block), *pivots = calloc(a.height + block, sizeof(int));
    double *tau = calloc(n, sizeof(double)), *work = calloc(room, sizeof(double)), large = n;
    srand48(rank);
    while ((command = next_command(rank)) != EOF) {
        int info = 0;
        if (command == 'f') {
            randomize(a), randomize(b);
            if (!strcmp(job, "cholesky"))
                for (int i = 1; i <= n; i++) pdelset_(a.entries, &i, &i, a.layout, &large);
        } else if (!strcmp(job, "cholesky")) {
            pdpotrf_("L", &n, a.entries, &ONE, &ONE, a.layout, &info, strlen("L"));
        } else if (is_product) {
            double one = 1, zero = 0;
            pdgemm_("N", "N", &n, &n, &n, &one, a.entries, &ONE, &ONE, a.layout,
                    a.entries, &ONE, &ONE, a.layout, &zero, c.entries, &ONE, &ONE, c.layout);
        } else if (!strcmp(job, "solve")) {
            pdgesv_(&n, &ONE, a.entries, &ONE, &ONE, a.layout, pivots,
                    b.entries, &ONE, &ONE, b.layout, &info);
        } else {
            pdgeqrf_(&m, &n, a.entries, &ONE, &ONE, a.layout, tau, work, &room, &info);
            if (!info) pdorgqr_(&m, &n, &n, a.entries, &ONE, &ONE, a.layout, tau, work, &room, &info);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        if (!rank) printf("%d\n", info), fflush(stdout);
    }
    return MPI_Finalize();
}
