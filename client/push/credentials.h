/* A file with the one line USER:PASSWORD. */
#pragma once

#include "common/base/util.h"

struct credentials {
	char *user, *password;
};

/* Errors name neither the file's text nor @path, where a password may be typed by mistake. */
struct credentials *credentials_read(const char *path, GError **error);
void credentials_free(struct credentials *credentials);
DEFINE_AUTO(credentials)

/* Take the password out of a server's @text, and with @user_too the user's name. */
void credentials_hide(const struct credentials *credentials, GString *text, bool user_too);
