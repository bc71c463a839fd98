/* An ordinary MPI program: every rank exchanges checked messages with its neighbours. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
#define MOST (1 << 18)
#define CHECK(claim)                                                                               \
    do {                                                                                           \
        if (!(claim)) {                                                                            \
            fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #claim);                     \
            MPI_Abort(WORLD, 1);                                                                   \
        }                                                                                          \
    } while (0)

static int rank, size, left, right, out[MOST], in[MOST];

static void check_message(const MPI_Status *status, int count) {
    int found;
    MPI_Get_count(status, MPI_INT, &found);
    CHECK(found == count && status->MPI_SOURCE == left);
    for (int i = 0; i < count; i++) CHECK(in[i] == i * size + left);
    for (int i = 0; i < count; i++) in[i] = -1;
}

static void exchange(int count) {
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    MPI_Sendrecv(out, count, MPI_INT, right, 1, in, MOST, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &status);
    check_message(&status, count);

    MPI_Issend(out, count, MPI_INT, right, 2, WORLD, &request);
    MPI_Recv(in, MOST, MPI_INT, left, MPI_ANY_TAG, WORLD, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_message(&status, count);

    MPI_Isend(out, count, MPI_INT, right, 3, WORLD, &request);
    MPI_Mprobe(MPI_ANY_SOURCE, 3, WORLD, &message, &status);
    MPI_Mrecv(in, MOST, MPI_INT, &message, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_message(&status, count);
}

/* The standard does not promise that this finishes, but programs rely on it. */
static void send_before_receiving(void) {
    MPI_Status status;
    for (int i = 0; i < 500; i++) MPI_Send(out, 2 * i, MPI_INT, right, 4, WORLD);
    for (int i = 0; i < 500; i++) {
        MPI_Recv(in, MOST, MPI_INT, left, 4, WORLD, &status);
        check_message(&status, 2 * i);
    }
}

static void cancel_a_receive(void) {
    MPI_Request request;
    MPI_Status status;
    int is_cancelled;
    MPI_Irecv(in, 1, MPI_INT, left, 5, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled);
}

/* MPICH does this with untagged messages and multi-receive buffers. */
static void put_into_a_window(void) {
    MPI_Win window;
    MPI_Win_create(in, sizeof in, sizeof *in, MPI_INFO_NULL, WORLD, &window);
    for (int count = 1; count <= MOST; count *= 8) {
        MPI_Win_fence(0, window);
        MPI_Put(out, count, MPI_INT, right, 0, count, MPI_INT, window);
        MPI_Win_fence(0, window);
        for (int i = 0; i < count; i++) CHECK(in[i] == i * size + left);
    }
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    for (int i = 0; i < MOST; i++) out[i] = i * size + rank;
    send_before_receiving();
    for (int count = 0; count <= MOST; count = count ? count * 8 : 1) exchange(count);
    cancel_a_receive();
    if (argc > 1) put_into_a_window();
    MPI_Allreduce(out, in, MOST, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < MOST; i++) CHECK(in[i] == i * size * size + size * (size - 1) / 2);
    MPI_Finalize();
}
