/* Memory for nodes, which take it at set-up and never per packet. Blocks are zeroed, and start on a
 * cache line.
 *
 * A simulation visits thousands of nodes in turn. If each had a few small pages of its own, nearly
 * every visit would miss the TLB, so what is sure to be used lies side by side on huge pages. */
#pragma once
#include <stddef.h>

/* For what will be used in full. */
void *fg_allocate(size_t size);
/* For what may stay nearly empty. In a block of more than a few pages, a page costs nothing until
 * it is written. */
void *fg_reserve(size_t size);

/* Releases a block of either kind, which may be NULL. */
void fg_release(void *block);
/* Lets the kernel take the whole pages in this part of a block. Their contents are lost. */
void fg_give_back(void *start, size_t size);
/* Lets the kernel take what malloc holds free, such as the arrays that served only for set-up. */
void fg_trim_heap(void);
/* Asks for the whole huge pages in this range to be mapped as such. The kernel may decline. */
void fg_ask_for_huge_pages(void *start, size_t size);
