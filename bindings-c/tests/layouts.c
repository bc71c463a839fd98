/* Buffers that are not contiguous, in a job of one. */
#include "check.h"

#define REFUSES(words, layout)                                                                     \
    do {                                                                                           \
        spw_layout bad = layout;                                                                   \
        FAILS(SPW_ERR_INVALID_ARGUMENT, words, spw_send_layout(ep, 0, 1, &bad, 0));                \
        FAILS(SPW_ERR_INVALID_ARGUMENT, words, spw_recv_layout(ep, 0, 1, 0, &bad, 0, NULL));       \
    } while (0)

static spw_endpoint *ep;

/* The example of docs/c.md. */
static void a_column_goes_to_a_halo(uint32_t left, uint32_t right) {
    static double grid[100][66];
    for (size_t row = 0; row < 100; row++) grid[row][64] = (double)row;
    int code;
    /* begin */
    spw_layout edge = spw_layout_strided(&grid[0][64], 100, sizeof(double), sizeof grid[0]);
    spw_layout halo = spw_layout_strided(&grid[0][0], 100, sizeof(double), sizeof grid[0]);
    code = spw_sendrecv_layout(ep, right, 7, &edge, left, 7, 0, &halo, SPW_FOREVER, NULL);
    /* end */
    OK(code);
    for (size_t row = 0; row < 100; row++) CHECK(grid[row][0] == (double)row && grid[row][1] == 0);
}

/* Its layout is gone before the send ends. */
static spw_request start_transposed(const unsigned char *bytes, size_t rows) {
    spw_layout *layout = calloc(1, sizeof *layout);
    CHECK(layout != NULL);
    *layout = (spw_layout){.start = (void *)bytes, .block = 1, .axis_count = 2,
                           .axes = {{3, 1}, {rows, 3}}};
    spw_request request;
    OK(spw_isend_layout(ep, 0, 1, layout, &request));
    memset(layout, 0xff, sizeof *layout);
    free(layout);
    return request;
}

static void the_two_ends_may_differ(size_t rows) {
    unsigned char *sent = new_pattern(3 * rows, 1), *head = malloc(rows), *rest = malloc(2 * rows);
    CHECK(head && rest);
    spw_piece pieces[] = {{head, rows}, {NULL, 0}, {rest, 2 * rows}};
    spw_layout room = spw_layout_pieces(pieces, COUNT(pieces));
    spw_request send = start_transposed(sent, rows);
    spw_status status;
    OK(spw_recv_layout(ep, 0, 1, 0, &room, PATIENCE, &status));
    OK(spw_wait(ep, send, PATIENCE, NULL));
    CHECK(is_status(status, 0, 1, 3 * rows));
    for (size_t row = 0; row < rows; row++)
        CHECK(head[row] == sent[3 * row] && rest[rows + row] == sent[3 * row + 2]);

    spw_layout backwards = spw_layout_strided(head + rows - 1, rows, 1, -1);
    spw_layout whole = spw_layout_contiguous(sent, 3 * rows);
    spw_request receive;
    OK(spw_irecv_layout(ep, 0, 2, 0, &backwards, &receive));
    OK(spw_send_layout(ep, 0, 2, &whole, PATIENCE));
    GIVES(SPW_ERR_TRUNCATED, spw_wait(ep, receive, PATIENCE, &status));
    CHECK(is_status(status, 0, 2, 3 * rows));
    for (size_t row = 0; row < rows; row++) CHECK(head[rows - 1 - row] == sent[row]);
    free(sent), free(head), free(rest);
}

static void mistakes_are_refused(void) {
    char byte = 0;
    spw_piece at_null[] = {{&byte, 1}, {NULL, 1}}, negative[] = {{&byte, 1}, {&byte, (size_t)-1}};
    FAILS(SPW_ERR_INVALID_ARGUMENT, "`data`", spw_send_layout(ep, 0, 1, NULL, 0));
    REFUSES("NULL", spw_layout_strided(NULL, 2, 1, 2));
    REFUSES("NULL", spw_layout_pieces(NULL, 1));
    REFUSES("NULL", spw_layout_pieces(at_null, 2));
    REFUSES("negative", spw_layout_pieces(negative, 2));
    REFUSES("negative", spw_layout_strided(&byte, (size_t)-1, 1, 0));
    REFUSES("negative", spw_layout_strided(&byte, 3, 1, PTRDIFF_MAX));
    REFUSES("SPW_MAX_AXES", ((spw_layout){.axis_count = SPW_MAX_AXES + 1}));
    REFUSES("both", ((spw_layout){.start = &byte, .block = 1, .pieces = at_null, .piece_count = 1}));

    spw_layout none = spw_layout_strided(NULL, 0, 8, 8);
    OK(spw_sendrecv_layout(ep, 0, 1, &none, 0, 1, 0, &none, PATIENCE, NULL));
}

int main(void) {
    ep = standalone(NULL, NULL);
    a_column_goes_to_a_halo(0, 0);
    the_two_ends_may_differ(7);
    the_two_ends_may_differ(50000);
    mistakes_are_refused();
    OK(spw_finalize(ep));
    return 0;
}
