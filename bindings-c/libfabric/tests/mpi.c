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

/* Two puts in each epoch, which MPICH's own way with messages gets wrong from 16 KiB. */
static void put_and_get(void) {
    static int back[MOST];
    MPI_Win window;
    MPI_Win_create(in, sizeof in, sizeof *in, MPI_INFO_NULL, WORLD, &window);
    for (int count = 1; 2 * count <= MOST; count *= count < 4096 ? 8 : 32) {
        for (int i = 0; i < 2 * count; i++) in[i] = back[i] = -1;
        MPI_Win_fence(0, window);
        for (int at = 0; at < 2 * count; at += count)
            MPI_Put(out + at, count, MPI_INT, right, at, count, MPI_INT, window);
        MPI_Win_fence(0, window);
        MPI_Get(back, 2 * count, MPI_INT, right, 0, 2 * count, MPI_INT, window);
        MPI_Win_fence(0, window);
        for (int i = 0; i < 2 * count; i++) CHECK(in[i] == i * size + left && back[i] == out[i]);
    }
    MPI_Win_free(&window);
}

/* Every ticket is drawn exactly once. */
static void draw_tickets(void) {
    static long next;
    long one = 1, ticket, sum = 0, total, count = 100L * size;
    MPI_Win window;
    MPI_Info hints;
    MPI_Info_create(&hints);
    /* Without these, MPICH and Intel MPI send messages in place of atomics. */
    MPI_Info_set(hints, "disable_shm_accumulate", "true");
    MPI_Info_set(hints, "which_accumulate_ops", "sum");
    MPI_Win_create(&next, sizeof next, 1, hints, WORLD, &window);
    MPI_Info_free(&hints);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < 100; i++, sum += ticket) {
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Allreduce(&sum, &total, 1, MPI_LONG, MPI_SUM, WORLD);
    CHECK(total == count * (count - 1) / 2);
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
    put_and_get();
    draw_tickets();
    MPI_Allreduce(out, in, MOST, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < MOST; i++) CHECK(in[i] == i * size * size + size * (size - 1) / 2);
    MPI_Finalize();
}
