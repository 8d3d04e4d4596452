/*
 * Preloaded, this answers for each name under .test from the file of that name in the folder
 * $SCRIPTED_DNS, which holds addresses or the word `fail`. Only numeric lookups reach the system.
 */
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai)
{
    int (*real)(const char *, const char *, const struct addrinfo *, struct addrinfo **);
    *(void **)&real = dlsym(RTLD_NEXT, "getaddrinfo");
    struct addrinfo numeric = req ? *req : (struct addrinfo){0};
    numeric.ai_flags |= AI_NUMERICHOST;
    if (!name || !strstr(name, ".test"))
        return real(name, service, &numeric, pai);

    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("SCRIPTED_DNS"), name);
    FILE *file = fopen(path, "re");
    if (!file)
        return EAI_NONAME;

    int status = EAI_NODATA;
    char word[64];
    *pai = NULL;
    for (struct addrinfo **tail = pai; fscanf(file, "%63s", word) == 1; tail = &(*tail)->ai_next) {
        status = strcmp(word, "fail") == 0 ? EAI_AGAIN : real(word, service, &numeric, tail);
        if (status != 0)
            break;
    }
    fclose(file);
    return status;
}
