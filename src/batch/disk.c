#include "batch/disk.h"

/* NULL once the thread is to end. */
static struct disk_task *take_task(struct disk *disk)
{
    pthread_mutex_lock(&disk->lock);
    while (disk->is_open && list_is_empty(&disk->tasks))
        pthread_cond_wait(&disk->has_work, &disk->lock);

    struct disk_task *task = NULL;
    if (!list_is_empty(&disk->tasks)) {
        task = CONTAINER_OF(disk->tasks.next, struct disk_task, task.link);
        list_remove(&task->task.link);
    }
    pthread_mutex_unlock(&disk->lock);
    return task;
}

static void *run(void *disk)
{
    for (struct disk_task *task; (task = take_task(disk));) {
        task->work(task);
        loop_post(task->loop, &task->task);
    }
    return NULL;
}

bool disk_start(struct disk *disk)
{
    pthread_mutex_init(&disk->lock, NULL);
    pthread_cond_init(&disk->has_work, NULL);
    list_init(&disk->tasks);
    disk->is_open = true;
    if (pthread_create(&disk->thread, NULL, run, disk) != 0) {
        disk->is_open = false;
        return false;
    }
    pthread_setname_np(disk->thread, "kvroute-disk");
    return true;
}

bool disk_submit(struct disk *disk, struct disk_task *task)
{
    pthread_mutex_lock(&disk->lock);
    bool is_open = disk->is_open;
    if (is_open)
        list_append(&disk->tasks, &task->task.link);
    pthread_cond_signal(&disk->has_work);
    pthread_mutex_unlock(&disk->lock);
    return is_open;
}

void disk_stop(struct disk *disk)
{
    if (!disk->is_open)
        return;
    pthread_mutex_lock(&disk->lock);
    disk->is_open = false;
    pthread_cond_signal(&disk->has_work);
    pthread_mutex_unlock(&disk->lock);
    pthread_join(disk->thread, NULL);
}
