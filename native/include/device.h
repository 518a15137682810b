/* Devices: where the live driver's frames come from and go to. Each is one queue of an interface,
 * and is used by one thread. A new kind fills in fg_device_ops; the loop knows nothing else. */
#pragma once
#include "native/include/packet.h"

enum fg_loss {
    FG_LOSS_NO_BUFFER,       /* All of the thread's packet buffers were in use. */
    FG_LOSS_TOO_LONG,        /* The frame was too long for a packet buffer or for the device. */
    FG_LOSS_RX_RING_FULL,    /* The receive ring was full, because the daemon fell behind. */
    FG_LOSS_RX_DROPPED,      /* The kernel dropped the frame, usually for lack of a buffer. */
    FG_LOSS_INVALID,         /* The kernel refused the frame's descriptor. */
    FG_LOSS_TX_DROPPED,      /* Not sent: no carrier, a full queue, or a frame over the MTU. */
    FG_LOSS_INTERFACE_DOWN,  /* The interface was down. */
    FG_LOSS_HANDOFF_FULL,    /* The thread that handles the frame's flow fell behind. */
    FG_LOSS_INGRESS_LINK,    /* The emulated ingress link lost the frame. */
    FG_LOSS_INGRESS_BACKLOG, /* Frames came far faster than the emulated ingress link's rate. */
    FG_LOSS_KINDS,
};

typedef struct fg_device fg_device;

typedef struct {
    /* Gives up to `most` parsed packets without blocking. The `time` of each is when it arrived,
     * on CLOCK_MONOTONIC, or 0 if that is not known. They are the pool's only where the device
     * cannot lend its own buffers. */
    unsigned (*receive)(fg_device *device, fg_pool *pool, fg_packet **packets, unsigned most);
    /* Takes a packet for sending, or counts its loss. False if there is no room for it yet. */
    bool (*send)(fg_device *device, fg_pool *pool, fg_packet *packet);
    /* Sends what was taken. False if some of it has yet to leave. */
    bool (*flush)(fg_device *device);
    /* Optional. Brings the counts up to date with the kernel's. */
    void (*count)(fg_device *device);
    void (*destroy)(fg_device *device);
} fg_device_ops;

struct fg_device {
    const fg_device_ops *ops;
    int fd; /* readable when frames wait; with -1 the loop never sleeps */
    /* Optional. A heartbeat: the loop keeps this time in the future for as long as it runs. */
    fg_time *alive_until;
    bool zero_copy;    /* AF_XDP: the NIC itself reads and writes the buffers */
    uint64_t copied;   /* frames that came in, and could not stay in their buffers */
    uint64_t bypassed; /* frames passed to the kernel because the heartbeat had expired */
    uint64_t losses[FG_LOSS_KINDS];
};

/* Which frames an XDP program takes from the kernel. */
enum fg_take {
    FG_TAKE_ALL,
    FG_TAKE_ROCE,             /* and PFC */
    FG_TAKE_ROCE_WHILE_ALIVE, /* only while the queue's loop is running */
};

/* An XDP program on an interface. The kernel removes it when its process ends. */
typedef struct fg_xdp fg_xdp;

/* On failure, the functions below set errno and name the step that failed in `step`. */
fg_xdp *fg_xdp_new(unsigned interface, unsigned queues, enum fg_take take, const char **step);
/* Call this before opening the sockets: zero copy needs the program to run in the NIC's driver. */
bool fg_xdp_attach(fg_xdp *xdp, const char **step);
/* Call this only after its sockets are closed. */
void fg_xdp_free(fg_xdp *xdp);

/* The buffers of so many AF_XDP sockets, which one thread uses. A frame goes from one of them to
 * another without a copy. Each has a receive ring of `frames`, a power of two. */
typedef struct fg_umem fg_umem;

fg_umem *fg_umem_new(unsigned sockets, unsigned frames);
/* Call this only after its sockets are closed. Any packets that it has lent become invalid. */
void fg_umem_free(fg_umem *umem);
/* It falls back to copy mode where `zero_copy` cannot be had. */
fg_device *fg_xsk_new(fg_xdp *xdp, unsigned queue, fg_umem *umem, unsigned longest_frame,
                      bool zero_copy, const char **step);

/* Hands frames between the threads that serve one interface, so that each pair of addresses is
 * seen by one of them, in both directions. */
typedef struct fg_exchange fg_exchange;

fg_exchange *fg_exchange_new(unsigned threads);
/* Call this only after its devices are destroyed. */
void fg_exchange_free(fg_exchange *exchange);
/* A thread's view of one of its queues, which must outlive it: only the frames that it owns. */
fg_device *fg_exchange_filter(fg_exchange *exchange, unsigned thread, fg_device *queue);
/* The frames that the other threads found for this one. It only receives. */
fg_device *fg_exchange_inbox(fg_exchange *exchange, unsigned thread);
