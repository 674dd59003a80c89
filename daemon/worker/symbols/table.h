/* What the readers of symbols share. A reader collects labels, keeps the best at each place, gives
 * each an end, and flattens the resulting spans into the table that symbols_find() searches.
 * All places are offsets in the image's file.
 */
#pragma once

#include "daemon/worker/symbols/symbols.h"

/* Both in the order in which aliases are preferred. */
enum label_type {
	LABEL_FUNCTION,
	LABEL_UNTYPED,
	LABEL_VARIANT, /* code that an ifunc may choose, under the ifunc's name */
	LABEL_IFUNC,
	LABEL_MARKER,
};
enum label_binding { LABEL_GLOBAL, LABEL_WEAK, LABEL_LOCAL };

struct label {
	uint64_t start, size; /* the size is 0 if unknown */
	const char *name;
	enum label_type type;
	enum label_binding binding;
	uint32_t unit;	  /* tells apart the source files of local labels */
	bool is_outdated; /* a version that is kept for old programs */
};

struct symbol_extent {
	uint64_t start, end;
	struct symbol symbol;
};

struct symbols {
	GArray *spans;	 /* ascending and disjoint */
	GArray *aliases; /* struct symbol_alias, by entry */
	GStringChunk *names;
	bool is_stripped;
	char *path, *debug_file, *symfs;
	bool is_go;
	GMutex lock; /* for what follows, and for `names` once loaded */
	struct source_index *source;
	GArray *call_sites;	      /* read at the first need */
	GArray *segments, *variables; /* likewise; these go by the file's own addresses */
};

struct symbols *symbols_new(void);

/* Mapping symbols and the assembler's temporaries name nothing. */
bool label_is_noise(const char *name);
/* Does a linker script give this name to the start or the end of a section? */
bool label_is_marker(const char *name);
/* By place, and there with the name first that a programmer would write. */
void labels_sort(GArray *labels);
/* Keep all but the first name at each place of the sorted @labels, for symbols_aliases(). */
void symbols_keep_aliases(struct symbols *symbols, const GArray *labels);
/* Sort @labels, and keep of each set of aliases the first. */
void labels_choose(GArray *labels);
/* Make the spans of each .cold part belong to its owner. @labels still holds all aliases. A part
 * for which @is_called, which may be NULL, says so is a function of its own.
 */
typedef bool label_test_fn(const void *context, const struct label *owner,
			   const struct label *part);
void spans_fold_cold(GArray *spans, const GArray *labels, label_test_fn *is_called,
		     const void *context);

GArray *spans_new(void);
void spans_add(GArray *spans, uint64_t start, uint64_t end, const char *name,
	       enum symbol_kind kind);
/* Sort @spans and make them disjoint: of two that overlap, the one that starts later wins. */
void spans_flatten(GArray *spans);
/* In flat @spans: the first that ends after @offset, or NULL; and the one that holds it. */
struct symbol_extent *spans_from(const GArray *spans, uint64_t offset);
struct symbol_extent *spans_at(const GArray *spans, uint64_t offset);
