/* The framing of gdb's remote protocol, over a pipe that loses nothing. */
#pragma once

#include "common/base/util.h"

/* The longest packet that gdb is told to send or expect. */
#define LINK_PACKET_SIZE (64 * KIB)

struct packet_link {
	FILE *in, *out;
	bool omits_acks;
};

/* Returns false once gdb has gone. */
bool link_receive(struct packet_link *link, GString *packet);
void link_send(struct packet_link *link, const GString *packet);
/* Have gdb print a line of untrusted @text. Only while it waits for a stop. */
void link_print(struct packet_link *link, const char *text);

void packet_add_hex(GString *packet, const void *bytes, size_t size);
