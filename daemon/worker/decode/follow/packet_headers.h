/* The first bytes of the packets of ETE and ETMv4 that we read or write ourselves. */
#pragma once

enum packet_header {
	HEADER_EXTENSION = 0x00,
	HEADER_TRACE_INFO = 0x01,
	HEADER_TIMESTAMP = 0x02,
	HEADER_TRACE_ON = 0x04,
	HEADER_EXCEPTION = 0x06,
	HEADER_EXCEPTION_RETURN = 0x07,
	HEADER_IGNORE = 0x70,
	HEADER_SAME_CONTEXT = 0x80,
	HEADER_CONTEXT = 0x81,
	HEADER_ADDRESS_32_CONTEXT = 0x82,
	HEADER_RESERVED = 0x84,
	HEADER_ADDRESS_64_CONTEXT = 0x85,
	HEADER_TIMESTAMP_MARKER = 0x88,
	HEADER_SAME_ADDRESS = 0x90, /* and the next two, for older ones */
	HEADER_SHORT_ADDRESS = 0x95,
	HEADER_ADDRESS_32 = 0x9a,
	HEADER_ADDRESS_64 = 0x9d,
	HEADER_HALFWORD_ADDRESS_64 = 0x9e,
	HEADER_ATOM_RUN = 0xc0, /* all from here on are atoms */
	HEADER_TWO_ATOMS = 0xd8,
	HEADER_ONE_ATOM = 0xf6,
	HEADER_THREE_ATOMS = 0xf8,
};

#define MORE 0x80 /* in a byte of a field: another follows */
