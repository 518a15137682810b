/* Cache-aligned memory. Nodes allocate it at set-up, never per packet. */
#pragma once
#include <stddef.h>

/* Zeroed memory that starts on a cache line, so that adjacent fields are fetched together. free()
 * releases it. */
void *fg_allocate_lines(size_t size);
/* Likewise, for what may stay nearly empty: a page costs nothing until it is written. Only what
 * lies beyond the first 1 to 3 MiB is on huge pages, so that stays true of a large table. */
void *fg_reserve(size_t size);
/* Releases what fg_reserve returned, which may be NULL. */
void fg_unreserve(void *block);
/* Lets the kernel take the whole pages in this part of a block. Their contents are lost. */
void fg_give_back(void *start, size_t size);
/* On small pages most scattered reads would miss the TLB. The kernel may decline. */
void fg_ask_for_huge_pages(void *start, size_t size);
