#include <stdarg.h>
#include <stdio.h>

static void (*record_message)(void *, int, const char *, const char *);

/* Sets the callback that receives each formatted message. */
void treeforge_prepare_logging(void (*callback)(void *, int, const char *, const char *)) {
    record_message = callback;
    /* A pipe is fully buffered by default, so a crash would lose the last lines. */
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
}

/* An fmi2CallbackLogger. */
void treeforge_log_fmi2(void *environment, const char *instance_name, int status,
                        const char *category, const char *format, ...) {
    char text[1024];
    va_list arguments;
    (void)instance_name;
    if (format == NULL) {
        return;
    }
    va_start(arguments, format);
    if (vsnprintf(text, sizeof text, format, arguments) >= 0) {
        format = text;
    }
    va_end(arguments);
    record_message(environment, status, category, format);
}
