#include "daemon/worker/gdb/packet_link.h"

#include <string.h>

#define ESCAPE '}'
#define ESCAPE_FLIP 0x20

bool link_receive(struct packet_link *link, GString *packet)
{
	int byte;

	g_string_truncate(packet, 0);
	while ((byte = getc(link->in)) != '$')
		if (byte == EOF)
			return false;
	while ((byte = getc(link->in)) != '#' && byte != EOF)
		g_string_append_c(packet, (char)byte);
	for (int checksum_digits = 2; checksum_digits; checksum_digits--)
		if (getc(link->in) == EOF)
			return false;
	if (!link->omits_acks) {
		putc('+', link->out);
		fflush(link->out);
	}
	return true;
}

void link_send(struct packet_link *link, const GString *packet)
{
	unsigned sum = 0;

	putc('$', link->out);
	for (size_t i = 0; i < packet->len; i++) {
		int byte = (uint8_t)packet->str[i];

		if (byte && strchr("$#}*", byte)) {
			sum += (unsigned)putc(ESCAPE, link->out);
			byte ^= ESCAPE_FLIP;
		}
		sum += (unsigned)putc(byte, link->out);
	}
	fprintf(link->out, "#%02x", sum % 256);
	fflush(link->out);
}

void link_print(struct packet_link *link, const char *text)
{
	g_autofree char *safe = text_escape(text);
	g_autoptr(GString) packet = g_string_new("O");

	packet_add_hex(packet, safe, strlen(safe));
	packet_add_hex(packet, "\n", 1);
	link_send(link, packet);
}

void packet_add_hex(GString *packet, const void *bytes, size_t size)
{
	g_autofree char *hex = text_hex(bytes, size);

	g_string_append(packet, hex);
}
