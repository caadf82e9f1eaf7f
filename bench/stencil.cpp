// Heat spreading over a grid whose rows are dealt out to MPI ranks: a five-point Jacobi stencil.
//
// Usage: stencil SIDE STEPS. Prints the seconds that the steps took, and the heat that is left.

#include <mpi.h>

#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  if (argc != 3) MPI_Abort(MPI_COMM_WORLD, 2);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int side = std::stoi(argv[1]);
  const int steps = std::stoi(argv[2]);
  const size_t width = side;
  const size_t rows = width / ranks;
  const int above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
  const int below = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;

  // A row of halo above and below.
  std::vector<double> grid((rows + 2) * width, 1 + rank);
  std::vector<double> next = grid;
  const auto pass_row = [&](size_t from, int to_rank, size_t into, int from_rank) {
    MPI_Sendrecv(&grid[from * width], side, MPI_DOUBLE, to_rank, 0, &grid[into * width], side,
                 MPI_DOUBLE, from_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  };
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (int step = 0; step < steps; ++step) {
    pass_row(1, above, rows + 1, below);
    pass_row(rows, below, 0, above);
    for (size_t row = width; row <= rows * width; row += width) {
      for (size_t at = row + 1; at + 1 < row + width; ++at) {
        next[at] = (grid[at - width] + grid[at - 1] + grid[at + 1] + grid[at + width]) / 4;
      }
    }
    grid.swap(next);
  }
  double heat = std::accumulate(&grid[width], &grid[(rows + 1) * width], 0.0);
  MPI_Allreduce(MPI_IN_PLACE, &heat, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0) std::printf("%f %f\n", MPI_Wtime() - start, heat);
  MPI_Finalize();
}
