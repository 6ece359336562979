/* A stand-in for pyxis, as a real plug-in of Slurm. pyxis.py says what it does. */
#define _GNU_SOURCE
#include <sched.h>
#include <slurm/spank.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

SPANK_PLUGIN(pyxis, 1)

enum { IMAGE, MOUNTS, ENV, WORKDIR, COUNT };
static char *values[COUNT];
static const char *variables[COUNT] = {"PYXIS_CONTAINER_IMAGE", "PYXIS_CONTAINER_MOUNTS",
                                       "PYXIS_CONTAINER_ENV", "PYXIS_CONTAINER_WORKDIR"};

static int keep(int which, const char *value, int remote) {
    values[which] = strdup(value);
    return 0;
}

static struct spank_option options[COUNT] = {
    {"container-image", "FOLDER", "", 1, IMAGE, keep},
    {"container-mounts", "SRC:DST[:FLAGS],...", "", 1, MOUNTS, keep},
    {"container-env", "NAME,...", "", 1, ENV, keep},
    {"container-workdir", "PATH", "", 1, WORKDIR, keep},
};

int slurm_spank_init(spank_t spank, int count, char **arguments) {
    for (int which = 0; which < COUNT && spank_context() != S_CTX_SLURMD; which++)
        spank_option_register(spank, &options[which]);
    return 0;
}

static int put(const char *path, const char *format, int id) {
    FILE *file = fopen(path, "w");
    return !file || fprintf(file, format, id) < 0 || fclose(file);
}

static int become_root_of_own_mounts(void) {
    int uid = geteuid(), gid = getegid();
    return prctl(PR_SET_DUMPABLE, 1) || unshare(CLONE_NEWUSER | CLONE_NEWNS) ||
           put("/proc/self/setgroups", "deny", 0) || put("/proc/self/uid_map", "0 %d 1", uid) ||
           put("/proc/self/gid_map", "0 %d 1", gid);
}

static int make_mounts(const char *script) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        execl("/bin/sh", "sh", script, values[IMAGE], values[MOUNTS], NULL);
        _exit(1);
    }
    return waitpid(child, &status, 0) < 0 || status;
}

static int set_images_variables(spank_t spank) {
    char line[4096], *kept, *name;
    FILE *file = fopen("/environment", "r");
    if (!file || asprintf(&kept, ",%s,", values[ENV]) < 0)
        return 1;
    while (fgets(line, sizeof line, file)) {
        char *key = strtok(line, "="), *value = strtok(NULL, "\n");
        if (asprintf(&name, ",%s,", key) < 0 || spank_setenv(spank, key, value, 0) < 0)
            return 1;
        if (!strstr(kept, name))
            spank_setenv(spank, key, value, 1);
    }
    return fclose(file);
}

int slurm_spank_task_init(spank_t spank, int count, char **arguments) {
    char found[4096];
    for (int which = 0; which < COUNT; which++)
        if (!values[which])
            keep(which, spank_getenv(spank, variables[which], found, sizeof found) ? "" : found, 1);
    if (!*values[IMAGE])
        return 0;
    return -(become_root_of_own_mounts() || make_mounts(arguments[0]) || chroot("/mnt") ||
             chdir(*values[WORKDIR] ? values[WORKDIR] : "/") || set_images_variables(spank));
}
