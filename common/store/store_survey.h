/* Where a store's space goes. It reads directories, and opens no session. */
#pragma once

#include "common/store/store.h"

struct stored_image {
	uint64_t inode, bytes;
	char *name;	   /* in the pool; NULL if only sessions have it */
	unsigned sessions; /* that link to it */
};

struct stored_session {
	int64_t id;
	int64_t saved_ns;  /* by the wall clock */
	uint64_t bytes;	   /* without its images */
	GPtrArray *images; /* of struct stored_image */
};

struct store_survey {
	GArray *sessions;   /* those that are saved, by id */
	GHashTable *images; /* by inode */
	uint64_t bytes;	    /* of both */
};

struct store_survey *store_survey_new(const struct store *store, GError **error);
void store_survey_free(struct store_survey *survey);
DEFINE_AUTO(store_survey)

/* NULL if the survey did not see it. */
const struct stored_session *store_survey_find(const struct store_survey *survey, int64_t id);
/* Its part of its images, each divided equally among the sessions that have it. */
uint64_t stored_session_image_share(const struct stored_session *session);

/* The space that a file takes, or 0 if it is absent. */
uint64_t file_space(const char *path);
