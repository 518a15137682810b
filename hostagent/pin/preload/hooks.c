/* The two verbs that the library stands in front of. Neither is on the data path.
 *
 * A QP is given its peer as it changes to RTR, and Linux then makes its UDP source port from the
 * address's flow label (rdma_get_udp_sport). So `ibv_modify_qp` passes on a copy of the attributes
 * with another label, and `ibv_destroy_qp` gives the QP's turn back.
 *
 * A program that links libibverbs finds these first because they are preloaded. NCCL instead opens
 * "libibverbs.so" and looks in that. The build gives this library that SONAME, so NCCL is handed
 * this one, and makes it need "libibverbs.so.1", so NCCL finds every other verb there. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "hostagent/pin/preload/choose.h"
#include "hostagent/pin/preload/verbs.h"
#include "hostagent/pin/probe.h"

static struct {
    int (*modify_qp)(fg_ibv_qp *, fg_ibv_qp_attr *, int mask);
    int (*destroy_qp)(fg_ibv_qp *);
    int (*query_qp)(fg_ibv_qp *, fg_ibv_qp_attr *, int mask, fg_ibv_qp_init_attr *);
    int (*query_gid)(void *context, uint32_t port, uint32_t index, fg_ibv_gid_entry *,
                     uint32_t flags, size_t size);
} real;

/* Threads share this while they work here, and fork waits to have it alone. So a child inherits no
 * held lock, and none of the sockets that would keep source ports from later probes. */
static pthread_rwlock_t no_fork = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void before_fork(void)
{
    pthread_rwlock_wrlock(&no_fork);
}

static void in_parent(void)
{
    pthread_rwlock_unlock(&no_fork);
}

static void in_child(void)
{
    /* Unlocking would not do, since glibc knows the writer by a thread ID that has changed. */
    no_fork = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    fg_pin_forget_turns();
}

static void find_real_verbs(void)
{
    real.modify_qp = dlvsym(RTLD_NEXT, "ibv_modify_qp", "IBVERBS_1.1");
    real.destroy_qp = dlvsym(RTLD_NEXT, "ibv_destroy_qp", "IBVERBS_1.1");
    real.query_qp = dlvsym(RTLD_NEXT, "ibv_query_qp", "IBVERBS_1.1");
    real.query_gid = dlvsym(RTLD_NEXT, "_ibv_query_gid_ex", "IBVERBS_1.11");
    pthread_atfork(before_fork, in_parent, in_child);
}

/* Not a constructor, so a process that makes no QP runs none of this library. */
static void start_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_real_verbs);
}

static void release_turn(const fg_ibv_qp *qp)
{
    int error = errno;
    pthread_rwlock_rdlock(&no_fork);
    fg_pin_release_turn(qp);
    pthread_rwlock_unlock(&no_fork);
    errno = error;
}

static bool is_connecting(const fg_ibv_qp *qp, const fg_ibv_qp_attr *attr, int mask)
{
    return (mask & FG_IBV_QP_STATE) && (mask & FG_IBV_QP_AV) && attr->qp_state == FG_IBV_QPS_RTR &&
           (qp->qp_type == FG_IBV_QPT_RC || qp->qp_type == FG_IBV_QPT_UC);
}

static bool find_ends(const fg_ibv_qp *qp, const fg_ibv_ah_attr *address, fg_pin_ends *ends,
                      fg_pin_reason *why)
{
    if (!address->is_global)
        return fg_pin_fail(why, "it uses InfiniBand, which has no source port");
    memcpy(&ends->peer, &address->grh.dgid, sizeof ends->peer);
    if (!real.query_gid)
        return fg_pin_fail(why, "libibverbs is too old; pinning needs rdma-core 32 or later");
    fg_ibv_gid_entry own;
    unsigned index = address->grh.sgid_index;
    if ((errno = real.query_gid(qp->context, address->port_num, index, &own, 0, sizeof own)))
        return fg_pin_fail(why, "GID %u cannot be read: %m", index);
    memcpy(&ends->own, &own.gid, sizeof ends->own);
    ends->interface = own.ndev_ifindex;
    ends->network = fg_pin_network();
    if (!memcmp(&ends->own, &ends->peer, sizeof ends->own))
        return false; /* such as the QP with which NCCL flushes a GPU's memory */
    return own.gid_type == FG_IBV_GID_TYPE_ROCE_V2 ||
           fg_pin_fail(why, "GID %u is not RoCEv2, so it has no source port", index);
}

static bool choose(fg_ibv_qp *qp, const fg_ibv_ah_attr *address, fg_pin_ends *ends,
                   fg_pin_choice *choice, fg_pin_reason *why)
{
    release_turn(qp); /* it may have been reset, to connect again */
    if (!find_ends(qp, address, ends, why))
        return false;
    fg_ibv_qp_attr now = {0};
    real.query_qp(qp, &now, FG_IBV_QP_ACCESS_FLAGS, &(fg_ibv_qp_init_attr){0});
    fg_pin_claimant claimant = {qp, qp->send_cq, now.qp_access_flags};
    pthread_rwlock_rdlock(&no_fork);
    bool chosen = fg_pin_choose(ends, address->grh.traffic_class, &claimant, choice, why);
    pthread_rwlock_unlock(&no_fork);
    return chosen;
}

static int connect_from(uint16_t port, fg_ibv_qp *qp, const fg_ibv_qp_attr *attr, int mask)
{
    fg_ibv_qp_attr pinned = {0};
    memcpy(&pinned, attr, offsetof(fg_ibv_qp_attr, rate_limit));
    if (mask & FG_IBV_QP_RATE_LIMIT)
        pinned.rate_limit = attr->rate_limit;
    pinned.ah_attr.grh.flow_label = port & FG_PROBE_LABEL_MASK;
    return real.modify_qp(qp, &pinned, mask);
}

static void report_pinned(const fg_ibv_qp *qp, const fg_pin_ends *ends, const fg_pin_choice *choice)
{
    char hops[FG_PROBE_MAX_HOPS * (INET6_ADDRSTRLEN + 1)] = "", *end = hops;
    size_t count = FG_PROBE_MAX_HOPS;
    while (count && *fg_pin_describe(&choice->path.hops[count - 1]).text == '*')
        count--;
    for (size_t hop = 0; hop < count; hop++)
        end += sprintf(end, " %s", fg_pin_describe(&choice->path.hops[hop]).text);
    fg_pin_say("QP %u to %s has source port %u, on path %zu of %zu:%s", qp->qp_num,
               fg_pin_describe(&ends->peer).text, choice->port, choice->place + 1,
               choice->path_count, hops);
}

static void report_unpinned(const fg_ibv_qp *qp, const fg_pin_ends *ends, const fg_pin_reason *why)
{
    if (fg_pin_verbose() || (*why->text && fg_pin_is_news(why)))
        fg_pin_say("QP %u to %s is not pinned: %s", qp->qp_num, fg_pin_describe(&ends->peer).text,
                   *why->text ? why->text : "there is only one path to the peer");
}

static int connect_qp(fg_ibv_qp *qp, fg_ibv_qp_attr *attr, int mask)
{
    int error = errno;
    fg_pin_ends ends = {0};
    fg_pin_choice choice;
    fg_pin_reason why = {""};
    if (choose(qp, &attr->ah_attr, &ends, &choice, &why)) {
        if (!(errno = connect_from(choice.port, qp, attr, mask))) {
            if (fg_pin_verbose())
                report_pinned(qp, &ends, &choice);
            errno = error;
            return 0;
        }
        fg_pin_fail(&why, "the driver refused its flow label: %m");
        release_turn(qp);
    }
    /* A refused change leaves a QP as it was. If this fails too, pinning was not the cause. */
    int status = real.modify_qp(qp, attr, mask);
    if (!status) {
        report_unpinned(qp, &ends, &why);
        errno = error;
    }
    return status;
}

int ibv_modify_qp(fg_ibv_qp *qp, fg_ibv_qp_attr *attr, int mask)
{
    start_once();
    if (!is_connecting(qp, attr, mask))
        return real.modify_qp(qp, attr, mask);
    int cancellable;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable); /* it would leave locks held */
    int status = connect_qp(qp, attr, mask);
    pthread_setcancelstate(cancellable, NULL);
    return status;
}

int ibv_destroy_qp(fg_ibv_qp *qp)
{
    start_once();
    release_turn(qp); /* first, since another thread's new QP may get the same address */
    return real.destroy_qp(qp);
}
