/* messaging.h over MPI. */
#include <mpi.h>
#include <stdlib.h>

/* MPI's default error handler aborts, so no result needs a check. */
typedef MPI_Request request;

static inline void start_library(void) {
    if (getenv("DRIVER_ASKS_FOR_THREADS")) {
        int provided;
        MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
        if (provided != MPI_THREAD_MULTIPLE) fail("this MPI has no MPI_THREAD_MULTIPLE");
    } else {
        MPI_Init(NULL, NULL);
    }
    MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job_size);
}

static inline void stop_library(void) { MPI_Finalize(); }

/* MPI has no call for this; the comparison reads each library's diagnostics instead. */
static inline const char *transport_name(void) { return "unknown"; }

static inline void send_now(int tag, const void *data, size_t size) {
    MPI_Send(data, (int)size, MPI_BYTE, peer, tag, MPI_COMM_WORLD);
}

static inline void receive_now(int tag, void *data, size_t size) {
    MPI_Recv(data, (int)size, MPI_BYTE, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static inline void post_send(int tag, const void *data, size_t size, request *out) {
    MPI_Isend(data, (int)size, MPI_BYTE, peer, tag, MPI_COMM_WORLD, out);
}

static inline void post_receive(matching how, int tag, void *data, size_t size, request *out) {
    MPI_Irecv(data, (int)size, MPI_BYTE, how == FROM_ANY_SOURCE ? MPI_ANY_SOURCE : peer, tag,
              MPI_COMM_WORLD, out);
}

static inline void wait_for_all(request *requests, size_t count) {
    /* MPICH spells "ignore" as address 1, which GCC takes for an array that is too short. */
    MPI_Status *volatile ignore = MPI_STATUSES_IGNORE;
    MPI_Waitall((int)count, requests, ignore);
}

#define HAS_COLUMNS
typedef MPI_Datatype column;

static inline void describe_column(size_t rows, size_t columns, column *out) {
    MPI_Type_vector((int)rows, 1, (int)columns, MPI_DOUBLE, out);
    MPI_Type_commit(out);
}

static inline void forget_column(column *it) { MPI_Type_free(it); }

static inline void send_column(int tag, double *top, column *it) {
    MPI_Send(top, 1, *it, peer, tag, MPI_COMM_WORLD);
}

static inline void receive_column(int tag, double *top, column *it) {
    MPI_Recv(top, 1, *it, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

#define HAS_COLLECTIVES
static inline void meet_all(void) { MPI_Barrier(MPI_COMM_WORLD); }

static inline void sum_on_all(const float *input, float *output, size_t count) {
    MPI_Allreduce(input, output, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static inline void broadcast_from(int root, void *data, size_t size) {
    MPI_Bcast(data, (int)size, MPI_BYTE, root, MPI_COMM_WORLD);
}

static inline void gather_on_all(const void *input, void *output, size_t each) {
    MPI_Allgather(input, (int)each, MPI_BYTE, output, (int)each, MPI_BYTE, MPI_COMM_WORLD);
}

static inline void exchange_with_all(const void *input, void *output, size_t each) {
    MPI_Alltoall(input, (int)each, MPI_BYTE, output, (int)each, MPI_BYTE, MPI_COMM_WORLD);
}

#define HAS_WINDOWS
typedef MPI_Win window;

/* One passive-target epoch lasts as long as the window. */
static inline void *open_window(void *memory, size_t size, window *out) {
    MPI_Aint own = own_rank == 1 ? (MPI_Aint)size : 0;
    if (memory)
        MPI_Win_create(memory, own, 1, MPI_INFO_NULL, MPI_COMM_WORLD, out);
    else
        MPI_Win_allocate(own, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, out);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, *out);
    return memory;
}

static inline void close_window(window *it) {
    MPI_Win_unlock_all(*it);
    MPI_Win_free(it);
}

static inline void sync_window(window *it) { MPI_Win_sync(*it); }

static inline void put_and_flush(window *it, const void *data, size_t size) {
    MPI_Put(data, (int)size, MPI_BYTE, peer, 0, (int)size, MPI_BYTE, *it);
    MPI_Win_flush(peer, *it);
}

static inline void get_now(window *it, void *data, size_t size) {
    MPI_Get(data, (int)size, MPI_BYTE, peer, 0, (int)size, MPI_BYTE, *it);
    MPI_Win_flush(peer, *it);
}

static inline uint64_t fetch_add_now(window *it, uint64_t value) {
    uint64_t old;
    MPI_Fetch_and_op(&value, &old, MPI_UINT64_T, peer, 0, MPI_SUM, *it);
    MPI_Win_flush(peer, *it);
    return old;
}
