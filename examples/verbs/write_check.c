/* Writes a megabyte into a server's memory with RDMA, and reads it back. Both sides check it.
 *
 *   write_check           runs the server
 *   write_check SERVER    runs the client
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <netdb.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define TCP_PORT "18600"
#define GID_INDEX 1 /* RoCEv2 over IPv4, in a guest */
#define WORDS (256 * 1024)
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

/* What each side tells the other over TCP. Both sides must have the same byte order. */
struct endpoint {
    union ibv_gid gid;
    uint64_t address;
    uint32_t qpn, rkey;
};

static uint32_t buffer[WORDS];

/* Every word is different, so the check notices a packet that lands in the wrong place. */
static uint32_t pattern(uint32_t index)
{
    return (index + 1) * 2654435761u;
}

static void check(const char *what)
{
    for (uint32_t i = 0; i < WORDS; i++)
        if (buffer[i] != pattern(i))
            errx(1, "word %u of what was %s is wrong", i, what);
    printf("all %zu bytes that were %s are right\n", sizeof buffer, what);
}

static int meet_peer(const char *server)
{
    struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    struct addrinfo *place;
    hints.ai_flags = server ? 0 : AI_PASSIVE;
    if (getaddrinfo(server, TCP_PORT, &hints, &place))
        errx(1, "there is no host called %s", server);
    int tcp = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
    if (server) {
        /* The server may still be starting. */
        for (int tries = 0; connect(tcp, place->ai_addr, place->ai_addrlen); tries++) {
            MUST(tries < 600);
            usleep(100000);
        }
    } else {
        MUST(!setsockopt(tcp, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes));
        MUST(!bind(tcp, place->ai_addr, place->ai_addrlen) && !listen(tcp, 1));
        MUST((tcp = accept(tcp, NULL, NULL)) >= 0);
    }
    freeaddrinfo(place);
    return tcp;
}

static void swap(int tcp, const void *ours, void *theirs, ssize_t size)
{
    if (send(tcp, ours, size, MSG_NOSIGNAL) != size || recv(tcp, theirs, size, MSG_WAITALL) != size)
        errx(1, "the other side has gone");
}

static void wait_for_peer(int tcp)
{
    char byte = 0;
    swap(tcp, &byte, &byte, 1);
}

static void connect_qp(struct ibv_qp *qp, const struct endpoint *peer)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = 1,
        .qp_access_flags = ACCESS,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer->qpn,
        .ah_attr = {.is_global = 1, .port_num = 1},
        .max_dest_rd_atomic = 1,
        .max_rd_atomic = 1,
        .timeout = 20, /* 4.3 s, as a lab is far slower than a data centre */
        .retry_cnt = 7,
    };
    attr.ah_attr.grh =
        (struct ibv_global_route){.dgid = peer->gid, .sgid_index = GID_INDEX, .hop_limit = 64};
    int to_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    int to_receive = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    int to_send = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                  IBV_QP_MAX_QP_RD_ATOMIC;
    MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_init));
    attr.qp_state = IBV_QPS_RTR;
    MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_receive));
    attr.qp_state = IBV_QPS_RTS;
    MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_send));
}

static void transfer(struct ibv_qp *qp, struct ibv_mr *mr, const struct endpoint *peer,
                     enum ibv_wr_opcode opcode)
{
    struct ibv_sge all = {.addr = (uintptr_t)buffer, .length = sizeof buffer, .lkey = mr->lkey};
    struct ibv_send_wr *refused, request = {.sg_list = &all, .num_sge = 1, .opcode = opcode};
    request.wr.rdma.remote_addr = peer->address;
    request.wr.rdma.rkey = peer->rkey;
    MUST(!ibv_post_send(qp, &request, &refused));
    struct ibv_wc done;
    int count;
    while (!(count = ibv_poll_cq(qp->send_cq, 1, &done)))
        usleep(1000);
    MUST(count == 1);
    if (done.status != IBV_WC_SUCCESS)
        errx(1, "the transfer failed: %s", ibv_wc_status_str(done.status));
}

int main(int argc, char **argv)
{
    const char *server = argc > 1 ? argv[1] : NULL;
    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (!devices || !devices[0])
        errx(1, "this host has no RDMA device");
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    MUST(context = ibv_open_device(devices[0]));
    MUST(pd = ibv_alloc_pd(context));
    MUST(mr = ibv_reg_mr(pd, buffer, sizeof buffer, ACCESS));
    MUST(cq = ibv_create_cq(context, 1, NULL, NULL, 0));
    struct ibv_qp_init_attr shape = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
    };
    MUST(qp = ibv_create_qp(pd, &shape));

    struct endpoint peer, own = {.address = (uintptr_t)buffer, .qpn = qp->qp_num, .rkey = mr->rkey};
    MUST(!ibv_query_gid(context, 1, GID_INDEX, &own.gid));
    int tcp = meet_peer(server);
    swap(tcp, &own, &peer, sizeof own);
    connect_qp(qp, &peer);
    wait_for_peer(tcp);

    if (server) {
        for (uint32_t i = 0; i < WORDS; i++)
            buffer[i] = pattern(i);
        transfer(qp, mr, &peer, IBV_WR_RDMA_WRITE);
        memset(buffer, 0, sizeof buffer);
        transfer(qp, mr, &peer, IBV_WR_RDMA_READ);
    }
    wait_for_peer(tcp);
    check(server ? "read back" : "written");
    return 0;
}
