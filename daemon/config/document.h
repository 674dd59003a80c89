/* A YAML document that people wrote, read against tables of keys. */
#pragma once

#include <yaml.h>

#include "common/base/util.h"

#define DOCUMENT_MAX_SIZE (256 * KIB)
#define DOCUMENT_MAX_DEPTH 16
#define DOCUMENT_MAX_ALIASES 100
/* Of one value, and of one list of values. */
#define DOCUMENT_MAX_TEXT 4096
#define DOCUMENT_MAX_LIST 256

/* A place in a document. Whatever fails there says "FILE:LINE:COLUMN: cause". */
struct node {
	const char *file;
	yaml_document_t *document;
	yaml_node_t *yaml;
	const char *key; /* that it is the value of */
};

/* Read @node into *@target, whose type the function knows. */
typedef bool read_fn(const struct node *node, void *target, GError **error);

/* Parse @text and give its top node to @read, unless it is empty. */
bool document_read(const char *file, const char *text, size_t size, read_fn *read, void *target,
		   GError **error);

struct key {
	const char *name;
	read_fn *read;
	size_t offset; /* of its target within the mapping's */
};

/* Read a mapping by @keys, which end with a NULL name. Letter case is ignored, and '-' is '_'. An
 * unknown or repeated key is an error; a key without a value counts as absent.
 */
bool read_mapping(const struct node *node, const struct key *keys, void *target, GError **error);
/* Call @read for each item. Anything but a list stands for a list of one. */
bool read_list(const struct node *node, read_fn *read, void *target, GError **error);

/* The value of @key in the mapping @node. Its `yaml` is NULL if there is none. */
struct node node_child(const struct node *node, const char *key);
bool node_is_scalar(const struct node *node);
/* The text of a scalar, else NULL. It lives as long as the document. */
const char *node_text(const struct node *node, GError **error);
/* Whether it is a scalar that equals one of @words, in any letter case. */
bool node_is_word(const struct node *node, const char *const *words);
/* Text that is the same for two nodes only if they are the same. The node must have been read. */
char *node_fingerprint(const struct node *node);

void set_node_error(const struct node *node, GError **error, const char *format, ...)
	G_GNUC_PRINTF(3, 4);
#define fail_at(node, error, ...) (set_node_error(node, error, __VA_ARGS__), failed())

/* "; did you mean 'WORD'?" with the nearest of @words, or a list of them all if none is near. */
char *suggest(const char *word, const char *const *words);
