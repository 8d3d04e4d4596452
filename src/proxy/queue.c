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
    bool has_room = queue->count < queue->capacity;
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

void queue_call_first(struct queue *queue, const void *gate)
{
    if (queue->count == 0)
        return;
    pthread_mutex_lock(&queue->lock);
    struct queue_entry *first = find_first(queue, gate);
    if (first && !first->is_called) {
        first->is_called = true;
        loop_post(first->loop, &first->call);
    }
    pthread_mutex_unlock(&queue->lock);
}

void queue_answer(struct queue *queue, struct queue_entry *entry)
{
    pthread_mutex_lock(&queue->lock);
    entry->is_called = false;
    pthread_mutex_unlock(&queue->lock);
}
