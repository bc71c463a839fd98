/* messaging.h over MPI. */
#include <mpi.h>

/* MPI's default error handler aborts, so no result needs a check. */
typedef MPI_Request request;

static inline void start_library(void) {
    MPI_Init(NULL, NULL);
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
