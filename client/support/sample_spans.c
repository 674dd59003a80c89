#include "client/support/sample_spans.h"

#include "common/session/samples.h"

struct spans {
	const struct walk *walk;
	const struct sample *samples;
	unsigned count;
	unsigned *shared; /* how many frames each sample has in common with the one before */
	GArray *path;	  /* the ids of a sample's frames, outermost first */
	GArray *open;	  /* struct walk_frame */
};

/* Samples are never quite evenly spaced. */
static bool continues(const struct spans *spans, unsigned index)
{
	return index && index < spans->count &&
	       time_between(spans->samples[index - 1].at_ns, spans->samples[index].at_ns) <
		       sample_period(spans->walk->session) * 3 / 2;
}

static unsigned count_shared(struct session *session, uint32_t a, uint32_t b)
{
	while (a != b)
		if (a > b)
			a = sample_frame(session, a)->parent;
		else
			b = sample_frame(session, b)->parent;
	return sample_frame(session, a)->depth;
}

static int64_t end_of(const struct spans *spans, unsigned index)
{
	return continues(spans, index + 1)
		       ? spans->samples[index + 1].at_ns
		       : time_add(spans->samples[index].at_ns, sample_period(spans->walk->session));
}

/* Returns how many frames lie outside the filter's function. */
static unsigned find_path(struct spans *spans, uint32_t id)
{
	const struct filter *filter = spans->walk->filter;
	const struct sample_frame *frame = sample_frame(spans->walk->session, id);
	unsigned outside = 0;

	g_array_set_size(spans->path, frame->depth);
	for (; id; id = frame->parent) {
		frame = sample_frame(spans->walk->session, id);
		g_array_index(spans->path, uint32_t, frame->depth - 1) = id;
		if (filter && filter->functions &&
		    functions_hold(filter->functions, frame->function_id))
			outside = frame->depth - 1;
	}
	return outside;
}

static struct walk_frame *innermost(const struct spans *spans)
{
	return spans->open->len
		       ? &g_array_index(spans->open, struct walk_frame, spans->open->len - 1)
		       : NULL;
}

static void open_span(struct spans *spans, unsigned first, const struct sample_frame *frame)
{
	const struct walk *walk = spans->walk;
	struct walk_frame span = { .level = spans->open->len };
	unsigned last = first;

	while (last + 1 < spans->count && spans->shared[last + 1] >= frame->depth)
		last++;
	span.call = (struct call){
		.start_ns = spans->samples[first].at_ns,
		.duration_ns = time_between(spans->samples[first].at_ns, end_of(spans, last)),
		.start_instruction = first,
		.instructions = last - first + 1,
		.function_id = frame->function_id,
		.depth = (int32_t)frame->depth,
		.cpu = spans->samples[first].cpu,
		.flags = frame->kernel ? CALL_KERNEL : 0,
	};
	span.call.on_cpu_ns = span.call.duration_ns;
	g_array_append_val(spans->open, span);
	if (walk->visitor->enter)
		walk->visitor->enter(walk->context, innermost(spans),
				     span.level ? innermost(spans) - 1 : NULL);
}

static void close_spans(struct spans *spans, unsigned kept_depth)
{
	const struct walk_frame *span;

	while ((span = innermost(spans)) && (unsigned)span->call.depth > kept_depth) {
		if (spans->walk->visitor->leave)
			spans->walk->visitor->leave(spans->walk->context, span);
		g_array_set_size(spans->open, spans->open->len - 1);
	}
}

static void add_sample(struct spans *spans, unsigned index)
{
	unsigned outside = find_path(spans, spans->samples[index].frame);
	struct walk_frame *span;

	close_spans(spans, spans->shared[index]);
	for (unsigned depth = MAX(spans->shared[index], outside); depth < spans->path->len; depth++)
		open_span(spans, index,
			  sample_frame(spans->walk->session,
				       g_array_index(spans->path, uint32_t, depth)));
	span = innermost(spans);
	span->self_instructions++;
	span->self_ns += time_between(spans->samples[index].at_ns, end_of(spans, index));
	span->self_on_cpu_ns = span->self_ns;
}

void walk_spans(const struct walk *walk)
{
	g_autoptr(GArray) samples = samples_read(walk->session, walk->thread, walk->filter);
	g_autoptr(GArray) path = g_array_new(false, false, sizeof(uint32_t));
	g_autoptr(GArray) open = g_array_new(false, false, sizeof(struct walk_frame));
	g_autofree unsigned *shared = g_new0(unsigned, samples->len);
	struct spans spans = { walk, (struct sample *)samples->data, samples->len, shared, path,
			       open };

	for (unsigned i = 1; i < spans.count; i++)
		if (continues(&spans, i))
			shared[i] = count_shared(walk->session, spans.samples[i - 1].frame,
						 spans.samples[i].frame);
	for (unsigned i = 0; i < spans.count; i++)
		add_sample(&spans, i);
	close_spans(&spans, 0);
}
