/* The live tracker on this machine's own kernel, in namespaces of its own: the test maps things,
 * and asks what was where. */
#pragma once

#include "common/history/lookup.h"
#include "daemon/images/held_files.h"
#include "daemon/images/tracker.h"

#define FILE_SIZE (64 * KIB)
#define MAX_IMAGE_SIZE MIB

struct bench {
	sd_event *loop;
	struct store *store;
	struct tracker *tracker;
	struct history_config options;
	uint8_t *slot; /* where the tests map their code */
	int64_t flood_from_ns, flood_until_ns;
};
extern struct bench bench;

struct shot {
	struct stage *stage;
	sqlite3 *raw;
	struct history *history;
};

/* The main function. @add_tests is called if this user may run them. */
int bench_run(int argc, char **argv, void (*add_tests)(void));

void shot_free(struct shot *shot);
DEFINE_AUTO(shot)
/* The rings are the whole machine's, and so are the CPUs. The caller of this program tries again.
 */
void give_up_unless(bool undisturbed, const char *what);
struct shot *take_shot(void);
struct shot *take_shot_about(int pid);
/* A time that lies clearly between what came before and what comes next. */
int64_t moment(void);
struct tracker_status status(void);
void settle(void);
enum history_answer find(const struct shot *shot, int tid, int64_t at_ns,
			 struct history_code *ret_code);
/* A column of the image that @tid had in the slot. */
char *image_at(const struct shot *shot, int tid, int64_t at_ns, const char *column);
char *read_image(const struct shot *shot, const char *name);
void assert_code(const struct shot *shot, int tid, int64_t at_ns, char fill);
void assert_missing(const struct shot *shot, int64_t at_ns, const char *why);
char *path_of(const char *name);
/* In place, if the file exists. */
void write_file(const char *name, char fill, size_t size);
void remove_file(const char *name);
void map_slot(int protection, int fd);
int64_t map_file(const char *name);
int64_t map_and_drop(const char *name, char fill, size_t size);
