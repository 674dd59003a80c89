#include "daemon/config/document.h"

#include <string.h>

#define MAX_KEYS 32
#define MAX_WORD 48

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_parser_t, yaml_parser_delete)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_event_t, yaml_event_delete)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_document_t, yaml_document_delete)

static bool fail_at_mark(const char *file, yaml_mark_t mark, GError **error, const char *cause)
{
	return fail(error, "%s:%zu:%zu: %s", file, mark.line + 1, mark.column + 1, cause);
}

void set_node_error(const struct node *node, GError **error, const char *format, ...)
{
	g_autofree char *cause = NULL;
	va_list arguments;

	va_start(arguments, format);
	cause = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	fail_at_mark(node->file, node->yaml->start_mark, error, cause);
}

static yaml_mark_t mark_of_offset(const char *text, size_t offset)
{
	yaml_mark_t mark = { 0 };

	for (size_t i = 0; i < offset; i++) {
		mark.line += text[i] == '\n';
		mark.column = text[i] == '\n' ? 0 : mark.column + ((text[i] & 0xc0) != 0x80);
	}
	return mark;
}

static bool fail_to_parse(const char *file, const char *text, const yaml_parser_t *parser,
			  GError **error)
{
	g_autofree char *cause = NULL;

	if (parser->error == YAML_READER_ERROR) {
		cause = g_strdup_printf("%s: the file must be UTF-8 text", parser->problem);
		return fail_at_mark(file, mark_of_offset(text, parser->problem_offset), error,
				    cause);
	}
	if (parser->error == YAML_SCANNER_ERROR && parser->buffer.pointer[0] == '\t')
		cause = g_strdup("YAML is indented with spaces, not tabs");
	else if (parser->context)
		cause = g_strdup_printf("%s, %s from line %zu", parser->problem, parser->context,
					parser->context_mark.line + 1);
	return fail_at_mark(file, parser->problem_mark, error, cause ?: parser->problem);
}

static void parser_start(yaml_parser_t *parser, const char *text, size_t size)
{
	if (!yaml_parser_initialize(parser))
		out_of_memory();
	yaml_parser_set_input_string(parser, (const unsigned char *)text, size);
}

struct census {
	unsigned depth, aliases, anchors, documents;
};

static const char *count_event(struct census *census, const yaml_event_t *event)
{
	switch (event->type) {
	case YAML_DOCUMENT_START_EVENT:
		census->documents++;
		break;
	case YAML_SEQUENCE_END_EVENT:
	case YAML_MAPPING_END_EVENT:
		census->depth--;
		return NULL;
	case YAML_SEQUENCE_START_EVENT:
		census->depth++;
		census->anchors += event->data.sequence_start.anchor != NULL;
		break;
	case YAML_MAPPING_START_EVENT:
		census->depth++;
		census->anchors += event->data.mapping_start.anchor != NULL;
		break;
	case YAML_SCALAR_EVENT:
		if (!event->data.scalar.length && !event->data.scalar.anchor)
			return NULL;
		census->anchors += event->data.scalar.anchor != NULL;
		break;
	case YAML_ALIAS_EVENT:
		census->aliases++;
		break;
	default:
		return NULL;
	}
	if (census->documents > 1)
		return "a second YAML document begins here; there may be only one";
	if (census->depth > DOCUMENT_MAX_DEPTH)
		return "nested more than " G_STRINGIFY(DOCUMENT_MAX_DEPTH) " levels deep";
	if (MAX(census->aliases, census->anchors) > DOCUMENT_MAX_ALIASES)
		return "more than " G_STRINGIFY(DOCUMENT_MAX_ALIASES) " aliases or anchors";
	return NULL;
}

/* Before the tree is built, since libyaml's cost is quadratic in depth and in anchors. */
static bool check_limits(const char *file, const char *text, size_t size, GError **error)
{
	g_auto(yaml_parser_t) parser;
	struct census census = { 0 };

	parser_start(&parser, text, size);
	for (;;) {
		g_auto(yaml_event_t) event;
		const char *excess;

		if (!yaml_parser_parse(&parser, &event))
			return fail_to_parse(file, text, &parser, error);
		if (event.type == YAML_STREAM_END_EVENT)
			return true;
		excess = count_event(&census, &event);
		if (excess)
			return fail_at_mark(file, event.start_mark, error, excess);
	}
}

bool node_is_scalar(const struct node *node)
{
	return node->yaml->type == YAML_SCALAR_NODE;
}

static const char *scalar(const struct node *node)
{
	return (const char *)node->yaml->data.scalar.value;
}

bool node_is_word(const struct node *node, const char *const *words)
{
	for (; node_is_scalar(node) && *words; words++)
		if (g_ascii_strcasecmp(scalar(node), *words) == 0)
			return true;
	return false;
}

static bool node_is_null(const struct node *node)
{
	static const char *const nulls[] = { "", "~", "null", NULL };

	return node_is_word(node, nulls) &&
	       node->yaml->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

static bool load(const char *file, const char *text, size_t size, read_fn *read, void *target,
		 GError **error)
{
	g_auto(yaml_document_t) document = { 0 };
	struct node top = { .file = file, .document = &document, .key = "the top level" };
	g_auto(yaml_parser_t) parser;

	parser_start(&parser, text, size);
	if (size > DOCUMENT_MAX_SIZE)
		return fail(error, "%s:1:1: larger than the limit of %zu KiB", file,
			    DOCUMENT_MAX_SIZE / KIB);
	if (!check_limits(file, text, size, error))
		return false;
	if (!yaml_parser_load(&parser, &document))
		return fail_to_parse(file, text, &parser, error);
	top.yaml = yaml_document_get_root_node(&document);
	return !top.yaml || node_is_null(&top) || read(&top, target, error);
}

/* Text pasted from a web page has no-break spaces, and what YAML makes of them is baffling. */
bool document_read(const char *file, const char *text, size_t size, read_fn *read, void *target,
		   GError **error)
{
	const char *no_break = memmem(text, size, "\u00a0", strlen("\u00a0"));
	g_autoptr(GError) cause = NULL;

	if (load(file, text, size, read, target, &cause))
		return true;
	if (no_break)
		set_error(error, cause->code,
			  "%s (line %zu has a no-break space, which is no space to YAML)",
			  cause->message, mark_of_offset(text, (size_t)(no_break - text)).line + 1);
	else
		g_propagate_error(error, g_steal_pointer(&cause));
	return false;
}

const char *node_text(const struct node *node, GError **error)
{
	if (!node_is_scalar(node))
		set_node_error(node, error, "%s takes one value, not a %s", node->key,
			       node->yaml->type == YAML_MAPPING_NODE ? "mapping" : "list");
	else if (node->yaml->data.scalar.length > DOCUMENT_MAX_TEXT)
		set_node_error(node, error, "longer than the limit of %d bytes", DOCUMENT_MAX_TEXT);
	else if (strlen(scalar(node)) != node->yaml->data.scalar.length)
		set_node_error(node, error, "a value cannot hold a NUL character");
	else if (!*scalar(node))
		set_node_error(node, error, "%s cannot be empty", node->key);
	else
		return scalar(node);
	return NULL;
}

static struct node node_at(const struct node *parent, int index, const char *key)
{
	return (struct node){ parent->file, parent->document,
			      yaml_document_get_node(parent->document, index), key };
}

static bool is_key(const char *written, const char *key)
{
	for (; *written && *key; written++, key++)
		if ((*written == '-' ? '_' : g_ascii_tolower(*written)) != *key)
			return false;
	return *written == *key;
}

/* Levenshtein's, without regard to letter case. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t row[MAX_WORD + 1], length = strnlen(b, MAX_WORD);

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (; *a; a++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			size_t changed =
				diagonal + (g_ascii_tolower(*a) != g_ascii_tolower(b[j - 1]));

			diagonal = row[j];
			row[j] = MIN(changed, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

char *suggest(const char *word, const char *const *words)
{
	g_autofree char *all = g_strjoinv(", ", (char **)words);
	size_t least = MAX(3, strlen(word) / 2 + 1);
	const char *nearest = NULL;

	for (; *words; words++) {
		size_t distance = edit_distance(word, *words);

		if (strlen(word) > 2 && (strstr(*words, word) || strstr(word, *words)))
			distance = MIN(distance, 2);
		if (distance < least) {
			least = distance;
			nearest = *words;
		}
	}
	return nearest ? g_strdup_printf("; did you mean '%s'?", nearest)
		       : g_strdup_printf("; the choices are %s", all);
}

static bool fail_unknown_key(const struct node *name, const char *parent, const struct key *keys,
			     GError **error)
{
	const char *names[MAX_KEYS + 1] = { 0 };
	g_autofree char *hint = NULL;

	if (strcmp(scalar(name), "<<") == 0)
		return fail_at(name, error, "merge keys (<<) are not supported");
	if (strchr(scalar(name), ':'))
		return fail_at(name, error, "unknown key '%s'; put a space after the colon",
			       scalar(name));
	for (size_t i = 0; keys[i].name; i++)
		names[i] = keys[i].name;
	hint = suggest(scalar(name), names);
	return fail_at(name, error, "unknown key '%s' in %s%s", scalar(name), parent, hint);
}

static bool read_pair(const struct node *node, const yaml_node_pair_t *pair, const struct key *keys,
		      size_t *lines, void *target, GError **error)
{
	struct node name = node_at(node, pair->key, "a key"), value;
	size_t i = 0;

	if (!node_text(&name, error))
		return false;
	while (keys[i].name && !is_key(scalar(&name), keys[i].name))
		i++;
	if (!keys[i].name)
		return fail_unknown_key(&name, node->key, keys, error);
	if (lines[i])
		return fail_at(&name, error, "repeated key '%s'; it was first given on line %zu",
			       keys[i].name, lines[i]);
	lines[i] = name.yaml->start_mark.line + 1;
	value = node_at(node, pair->value, keys[i].name);
	return node_is_null(&value) || keys[i].read(&value, (char *)target + keys[i].offset, error);
}

#define FOR_EACH_PAIR(pair, node)                                                     \
	for (const yaml_node_pair_t *(pair) = (node)->yaml->data.mapping.pairs.start; \
	     (pair) < (node)->yaml->data.mapping.pairs.top; (pair)++)
#define FOR_EACH_ITEM(item, node)                                                      \
	for (const yaml_node_item_t *(item) = (node)->yaml->data.sequence.items.start; \
	     (item) < (node)->yaml->data.sequence.items.top; (item)++)

bool read_mapping(const struct node *node, const struct key *keys, void *target, GError **error)
{
	size_t lines[MAX_KEYS] = { 0 };

	if (node->yaml->type != YAML_MAPPING_NODE)
		return fail_at(node, error, "%s takes keys and values, such as '%s: ...'",
			       node->key, keys[0].name);
	FOR_EACH_PAIR(pair, node)
	{
		if (!read_pair(node, pair, keys, lines, target, error))
			return false;
	}
	return true;
}

bool read_list(const struct node *node, read_fn *read, void *target, GError **error)
{
	if (node->yaml->type != YAML_SEQUENCE_NODE)
		return read(node, target, error);
	FOR_EACH_ITEM(item, node)
	{
		struct node child = node_at(node, *item, node->key);

		if (item - node->yaml->data.sequence.items.start >= DOCUMENT_MAX_LIST)
			return fail_at(&child, error, "%s has more than %d items", node->key,
				       DOCUMENT_MAX_LIST);
		if (!read(&child, target, error))
			return false;
	}
	return true;
}

struct node node_child(const struct node *node, const char *key)
{
	FOR_EACH_PAIR(pair, node)
	{
		struct node name = node_at(node, pair->key, NULL);
		struct node value = node_at(node, pair->value, key);

		if (node_is_scalar(&name) && is_key(scalar(&name), key) && !node_is_null(&value))
			return value;
	}
	return (struct node){ 0 };
}

static void add_fingerprint(const struct node *parent, int index, GChecksum *sum)
{
	struct node child = node_at(parent, index, NULL);
	g_autofree char *fingerprint = node_fingerprint(&child);

	g_checksum_update(sum, (const guchar *)fingerprint, -1);
}

char *node_fingerprint(const struct node *node)
{
	g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);

	if (node_is_scalar(node)) {
		g_checksum_update(sum, (const guchar *)scalar(node), -1);
	} else if (node->yaml->type == YAML_SEQUENCE_NODE) {
		FOR_EACH_ITEM(item, node)
		{
			add_fingerprint(node, *item, sum);
		}
	} else {
		FOR_EACH_PAIR(pair, node)
		{
			add_fingerprint(node, pair->key, sum);
			add_fingerprint(node, pair->value, sum);
		}
	}
	return g_strdup(g_checksum_get_string(sum));
}
