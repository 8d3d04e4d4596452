#include "proxy/queue.h"

void queue_init(struct queue *queue, size_t capacity)
{
    *queue = (struct queue){.capacity = capacity};
    pthread_mutex_init(&queue->lock, NULL);
    list_init(&queue->entries);
}

static struct queue_entry *entry_of(struct list *link)
{
    return CONTAINER_OF(link, struct queue_entry, link);
}

bool queue_join(struct queue *queue, struct queue_entry *entry)
{
    pthread_mutex_lock(&queue->lock);
    size_t alike = 0;
    LIST_EACH (link, &queue->entries)
        alike += entry_of(link)->model == entry->model;
    bool has_room = alike < queue->capacity;
    if (has_room) {
        struct list *before = queue->entries.previous;
        while (before != &queue->entries && entry_of(before)->turn > entry->turn)
            before = before->previous;
        list_append(before->next, &entry->link);
        queue->count++;
    }
    pthread_mutex_unlock(&queue->lock);
    return has_room;
}

static struct queue_entry *find_first(struct queue *queue, const void *gate)
{
    LIST_EACH (link, &queue->entries) {
        if (entry_of(link)->gate == gate)
            return entry_of(link);
    }
    return NULL;
}

void queue_leave(struct queue *queue, struct queue_entry *entry)
{
    pthread_mutex_lock(&queue->lock);
    list_remove(&entry->link);
    queue->count--;
    if (entry->is_called)
        loop_withdraw(entry->loop, &entry->call);
    pthread_mutex_unlock(&queue->lock);
    queue_call_first(queue, NULL);
    queue_call_first(queue, entry->gate);
}

bool queue_has_earlier(struct queue *queue, const void *gate, double turn,
                       const struct queue_entry *entry)
{
    if (queue->count == 0)
        return false;
    pthread_mutex_lock(&queue->lock);
    const struct queue_entry *first = find_first(queue, gate);
    bool earlier = first && first != entry && first->turn <= turn;
    pthread_mutex_unlock(&queue->lock);
    return earlier;
}

static void call(struct queue_entry *entry)
{
    if (entry && !entry->is_called) {
        entry->is_called = true;
        loop_post(entry->loop, &entry->call);
    }
}

/* In order of turn. The first at any further gate finds room when it next looks by itself. */
static void call_first_at_each_gate(struct queue *queue)
{
    const void *gates[32];
    size_t count = 0;
    LIST_EACH (link, &queue->entries) {
        size_t i = 0;
        while (i < count && gates[i] != entry_of(link)->gate)
            i++;
        if (i < count)
            continue;
        call(entry_of(link));
        gates[count++] = entry_of(link)->gate;
        if (count == COUNT_OF(gates))
            return;
    }
}

/* A NULL gate stands for all of them. */
void queue_call_first(struct queue *queue, const void *gate)
{
    if (queue->count == 0)
        return;
    pthread_mutex_lock(&queue->lock);
    if (gate)
        call(find_first(queue, gate));
    else
        call_first_at_each_gate(queue);
    pthread_mutex_unlock(&queue->lock);
}

void queue_answer(struct queue *queue, struct queue_entry *entry)
{
    pthread_mutex_lock(&queue->lock);
    entry->is_called = false;
    pthread_mutex_unlock(&queue->lock);
}
