#include "sim/crew.h"

/* About as long as going to sleep and waking take. */
#define SPINS 50000

static bool has_new_round(const fg_crew *crew, unsigned seen)
{
    return crew->round != seen;
}

static bool is_idle(const fg_crew *crew, unsigned seen)
{
    (void)seen;
    return !crew->working;
}

/* Sleeping lets the awaited thread run, where there are more threads than free cores. */
static inline void await(fg_crew *crew, bool holds(const fg_crew *, unsigned), unsigned seen)
{
    for (unsigned spins = 0; spins < SPINS; spins++)
        if (holds(crew, seen))
            return;
    pthread_mutex_lock(&crew->lock);
    while (!holds(crew, seen))
        pthread_cond_wait(&crew->changed, &crew->lock);
    pthread_mutex_unlock(&crew->lock);
}

static void wake(fg_crew *crew)
{
    pthread_mutex_lock(&crew->lock);
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->changed);
}

static void *help(void *argument)
{
    fg_crew *crew = argument;
    unsigned number = ++crew->numbered;
    for (unsigned seen = 0;;) {
        await(crew, has_new_round, seen);
        seen = crew->round;
        if (crew->dismissed)
            return NULL;
        crew->working++;
        if (crew->open)
            crew->job(crew->context, number);
        if (!--crew->working)
            wake(crew);
    }
}

void fg_crew_init(fg_crew *crew, unsigned size, void *context)
{
    *crew = (fg_crew){.size = size,
                      .context = context,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .changed = PTHREAD_COND_INITIALIZER};
}

void fg_crew_work(fg_crew *crew)
{
    while (!crew->round && crew->helpers + 1 < crew->size &&
           !pthread_create(&crew->threads[crew->helpers], NULL, help, crew))
        crew->helpers++;
    crew->open = true;
    crew->round++;
    wake(crew);
    crew->job(crew->context, 0);
    crew->open = false;
    await(crew, is_idle, 0);
}

void fg_crew_dismiss(fg_crew *crew)
{
    crew->dismissed = true;
    crew->round++;
    wake(crew);
    while (crew->helpers)
        pthread_join(crew->threads[--crew->helpers], NULL);
    crew->dismissed = false;
    crew->round = crew->numbered = 0;
}
