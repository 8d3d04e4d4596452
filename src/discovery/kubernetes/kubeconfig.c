#include "discovery/kubernetes/kubeconfig.h"

#include "config/document.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    FILES_MAX = 32
};

struct files {
    const char *paths[FILES_MAX];
    struct document documents[FILES_MAX];
    size_t count;
};

/* A cluster, user or context, and the file that defines it. */
struct entry {
    const struct node *settings;
    const char *path;
};

/* Ignoring any of these would have us trust another server, or act as someone else. */
static const struct {
    const char *key;
    const char *advice;
} unsupported[] = {
    {"exec", "credential plug-ins are not run; give a token, a tokenFile or a client certificate, "
             "or point the cluster's server at `kubectl proxy`"},
    {"auth-provider", "give a token, a tokenFile or a client certificate"},
    {"username", "give a token, a tokenFile or a client certificate"},
    {"as", "give that user's own credentials"},
    {"insecure-skip-tls-verify", "give the cluster's certificate-authority"},
    {"tls-server-name", "give a server whose host is in its certificate"},
    {"proxy-url", "give a server that can be reached directly"},
};

/* NULL if it is absent or empty, as kubectl writes both. */
static const char *text_of(const struct node *map, const char *key)
{
    const struct node *member = node_find(map, key);
    return member && member->text && member->text[0] ? member->text : NULL;
}

static bool load_files(struct files *files, struct kube_credentials *credentials, const char *paths,
                       struct problem *problem)
{
    bool is_list = strchr(paths, ':') != NULL;
    for (struct slice rest = slice_of(paths); rest.data;) {
        struct slice item = slice_cut(&rest, ':');
        const char *path = kube_credentials_keep(credentials, "%.*s", SLICE_PRINT(item));
        if (!path)
            return false;
        if (is_list && access(path, F_OK) != 0)
            continue;
        if (files->count == FILES_MAX)
            return problem_set(problem, "--kubeconfig lists more than %d files", FILES_MAX);

        files->paths[files->count] = path;
        if (!document_load(&files->documents[files->count++], path, problem))
            return false;
    }
    return files->count > 0 || problem_set(problem, "none of the files in %s exists", paths);
}

static bool check_support(struct entry entry, struct problem *problem)
{
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const struct node *member = node_find(entry.settings, unsupported[i].key);
        struct slice text = slice_of(member ? member->text : NULL);
        if (member && (member->first || (text.length > 0 && !slice_is_caseless(text, "false")))) {
            problem_set(problem, "%s is not supported: %s", member->key, unsupported[i].advice);
            return problem_locate(problem, entry.path, member->line);
        }
    }
    return true;
}

static bool find_entry(const struct files *files, const char *list_key, const char *kind,
                       const char *name, struct entry *entry, struct problem *problem)
{
    static const struct node nothing = {.line = 1};
    *entry = (struct entry){&nothing, files->paths[0]};

    for (size_t i = 0; i < files->count; i++) {
        const struct node *list = node_find(files->documents[i].root, list_key);
        NODE_EACH (item, list ? list : &nothing) {
            if (!slice_is(slice_of(text_of(item, "name")), name))
                continue;
            const struct node *settings = node_find(item, kind);
            *entry = (struct entry){settings ? settings : item, files->paths[i]};
            return check_support(*entry, problem);
        }
    }
    return problem_set(problem, "%s has no %s named '%.200s'", files->paths[0], kind, name);
}

/* A relative path starts from the folder of the file that holds it. */
static const char *path_of(struct kube_credentials *credentials, struct entry entry,
                           const char *key)
{
    const char *path = text_of(entry.settings, key);
    if (!path)
        return NULL;
    const char *slash = path[0] == '/' ? NULL : strrchr(entry.path, '/');
    int folder_length = slash ? (int)(slash + 1 - entry.path) : 0;
    return kube_credentials_keep(credentials, "%.*s%s", folder_length, entry.path, path);
}

/* This decoder, unlike EVP_DecodeBlock, passes over the breaks of a folded value. */
static bool decode_base64(const char *encoded, char *decoded)
{
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    if (!decoder)
        return false;
    EVP_DecodeInit(decoder);

    unsigned char *out = (unsigned char *)decoded;
    int length = 0;
    int last_length = 0;
    bool valid = EVP_DecodeUpdate(decoder, out, &length, (const unsigned char *)encoded,
                                  (int)strlen(encoded)) >= 0 &&
                 EVP_DecodeFinal(decoder, out + length, &last_length) == 1;
    EVP_ENCODE_CTX_free(decoder);
    decoded[length + last_length] = '\0';
    return valid;
}

static bool read_pem(struct kube_credentials *credentials, struct entry entry, const char *path_key,
                     const char *data_key, struct tls_file *file, struct problem *problem)
{
    const char *encoded = text_of(entry.settings, data_key);
    if (!encoded) {
        *file = (struct tls_file){.flag = path_key, .path = path_of(credentials, entry, path_key)};
        return true;
    }

    /* The copy is only for its room, which is more than the decoded text needs. */
    char *pem = kube_credentials_keep(credentials, "%s", encoded);
    *file = (struct tls_file){.flag = data_key, .path = "its value", .pem = pem};
    if (pem && decode_base64(encoded, pem))
        return true;
    problem_set(problem, "%s is not base64", data_key);
    return problem_locate(problem, entry.path, node_find(entry.settings, data_key)->line);
}

static bool read_cluster(struct kube_credentials *credentials, struct entry cluster,
                         struct problem *problem)
{
    const char *server = text_of(cluster.settings, "server");
    if (!url_parse(slice_of(server ? server : ""), &credentials->server, problem)) {
        problem_set(problem, "the cluster's server: %s", problem->message);
        return problem_locate(problem, cluster.path, cluster.settings->line);
    }
    return read_pem(credentials, cluster, "certificate-authority", "certificate-authority-data",
                    &credentials->tls.authority, problem);
}

static bool read_user(struct kube_credentials *credentials, struct entry user,
                      struct problem *problem)
{
    const char *token = text_of(user.settings, "token");
    credentials->token = token ? kube_credentials_keep(credentials, "%s", token) : NULL;
    credentials->token_path = path_of(credentials, user, "tokenFile");
    return read_pem(credentials, user, "client-certificate", "client-certificate-data",
                    &credentials->tls.certificate, problem) &&
           read_pem(credentials, user, "client-key", "client-key-data", &credentials->tls.key,
                    problem);
}

static bool read_context(struct kube_credentials *credentials, const struct files *files,
                         const char *name, struct problem *problem)
{
    for (size_t i = 0; !name && i < files->count; i++)
        name = text_of(files->documents[i].root, "current-context");
    if (!name)
        return problem_set(problem, "%s has no current-context: give --kube-context",
                           files->paths[0]);

    struct entry context;
    if (!find_entry(files, "contexts", "context", name, &context, problem))
        return false;
    const char *cluster_name = text_of(context.settings, "cluster");
    const char *user_name = text_of(context.settings, "user");
    if (!cluster_name) {
        problem_set(problem, "the context names no cluster");
        return problem_locate(problem, context.path, context.settings->line);
    }

    struct entry cluster;
    struct entry user;
    return find_entry(files, "clusters", "cluster", cluster_name, &cluster, problem) &&
           read_cluster(credentials, cluster, problem) &&
           (!user_name || (find_entry(files, "users", "user", user_name, &user, problem) &&
                           read_user(credentials, user, problem)));
}

bool kubeconfig_read(struct kube_credentials *credentials, const char *paths, const char *context,
                     struct problem *problem)
{
    struct files files = {0};
    bool read = load_files(&files, credentials, paths, problem) &&
                read_context(credentials, &files, context, problem);
    for (size_t i = 0; i < files.count; i++)
        document_free(&files.documents[i]);
    return read;
}
