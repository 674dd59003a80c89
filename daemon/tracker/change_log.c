#include "daemon/tracker/change_log.h"

#include <string.h>

#define SEGMENT_CHANGES 256

struct segment {
	unsigned count;
	size_t size;
	GStringChunk *texts;
	struct log_entry {
		struct change change;
		struct image_handle *image;
	} entries[SEGMENT_CHANGES];
};

static void segment_clear(void *data)
{
	struct segment *segment = data;

	for (unsigned i = 0; i < segment->count; i++)
		image_release(segment->entries[i].image);
	g_string_chunk_free(segment->texts);
}

static void segment_release(void *segment)
{
	g_atomic_rc_box_release_full(segment, segment_clear);
}

struct change_log *change_log_new(void)
{
	struct change_log *log = g_new0(struct change_log, 1);

	log->base = state_new(false);
	log->head = state_new(false);
	return log;
}

void change_log_free(struct change_log *log)
{
	if (!log)
		return;
	g_queue_clear_full(&log->segments, segment_release);
	state_free(log->base);
	state_free(log->head);
	g_free(log);
}

static struct segment *open_segment(struct change_log *log)
{
	struct segment *segment = g_queue_peek_tail(&log->segments);

	if (segment && segment->count < SEGMENT_CHANGES)
		return segment;
	segment = g_atomic_rc_box_new(struct segment);
	segment->count = 0;
	segment->size = sizeof(*segment);
	segment->texts = g_string_chunk_new(512);
	g_queue_push_tail(&log->segments, segment);
	log->size += segment->size;
	return segment;
}

void change_log_add(struct change_log *log, const struct change *change, struct image_handle *image)
{
	struct segment *segment = open_segment(log);
	struct log_entry *entry = &segment->entries[segment->count++];

	*entry = (struct log_entry){ *change, image };
	image_hold(image);
	if (change->kind != CHANGE_LOST)
		log->newest_ns = entry->change.at_ns = MAX(change->at_ns, log->newest_ns);
	if (change->text) {
		size_t size = strlen(change->text) + 1;

		entry->change.text = g_string_chunk_insert(segment->texts, change->text);
		segment->size += size;
		log->size += size;
	}
	state_apply(log->head, &entry->change, image);
	for (const GSList *link = log->watchers; link; link = link->next)
		thread_watcher_tell(link->data, log->head, &entry->change);
}

void change_log_watch(struct change_log *log, struct thread_watcher *watcher)
{
	log->watchers = g_slist_prepend(log->watchers, watcher);
	thread_watcher_tell_all(watcher, log->head);
}

void change_log_unwatch(struct change_log *log, struct thread_watcher *watcher)
{
	log->watchers = g_slist_remove(log->watchers, watcher);
}

static void drop_segment(struct change_log *log)
{
	struct segment *segment = g_queue_pop_head(&log->segments);

	log->size -= segment->size;
	log->folded = 0;
	segment_release(segment);
}

void change_log_trim(struct change_log *log, int64_t before_ns, uint64_t max_size)
{
	while (log->segments.head) {
		const struct segment *segment = log->segments.head->data;
		const struct log_entry *entry = &segment->entries[log->folded];

		if (log->size <= max_size && entry->change.at_ns >= before_ns)
			break;
		state_apply(log->base, &entry->change, entry->image);
		state_forget(log->base, TIME_MAX);
		log->start_ns = MAX(log->start_ns, entry->change.at_ns);
		if (++log->folded == segment->count)
			drop_segment(log);
	}
}

void change_log_restart(struct change_log *log)
{
	while (log->segments.head)
		drop_segment(log);
	state_free(log->base);
	log->base = state_copy(log->head);
	log->start_ns = log->newest_ns;
}

struct log_view *change_log_view(const struct change_log *log)
{
	struct log_view *view = g_new0(struct log_view, 1);

	view->base = state_copy(log->base);
	view->start_ns = log->start_ns;
	view->segments = g_ptr_array_new_full(log->segments.length, segment_release);
	view->folded = log->folded;
	for (GList *link = log->segments.head; link; link = link->next) {
		struct segment *segment = link->data;

		g_ptr_array_add(view->segments, g_atomic_rc_box_acquire(segment));
		view->last_count = segment->count;
	}
	return view;
}

void log_view_free(struct log_view *view)
{
	if (!view)
		return;
	state_free(view->base);
	g_ptr_array_unref(view->segments);
	g_free(view);
}

bool log_view_replay(const struct log_view *view, change_fn *take, void *context, GError **error)
{
	for (unsigned i = 0; i < view->segments->len; i++) {
		const struct segment *segment = view->segments->pdata[i];
		unsigned count = i + 1 < view->segments->len ? SEGMENT_CHANGES : view->last_count;

		for (unsigned j = i ? 0 : view->folded; j < count; j++)
			if (!take(context, &segment->entries[j].change, segment->entries[j].image,
				  error))
				return false;
	}
	return true;
}
