/* Memory for what is read in no order. For setting a node up, never for a packet. */
#pragma once
#include <stddef.h>

/* Uninitialised, and freed with free(). It starts a pair of cache lines, which CPUs fetch together.
 * What lies beyond its first 1 to 3 MiB is on huge pages, so little use costs little memory. */
void *fg_allocate_table(size_t size);
/* On small pages most reads would miss the TLB. The kernel may decline. */
void fg_ask_for_huge_pages(void *start, size_t size);
