/* Loads each named library, or NVML like nvidia-smi, and prints what it says that it is. */
#include <dlfcn.h>
#include <stdio.h>

static void load(const char *name) {
    void *library = dlopen(name, RTLD_NOW);
    const char *(*identity)(void) = library ? dlsym(library, "identity") : NULL;
    puts(identity ? identity() : "absent");
    if (library)
        dlclose(library);
}

int main(int count, char **names) {
    if (count == 1)
        load("libnvidia-ml.so.1");
    for (int i = 1; i < count; i++)
        load(names[i]);
}
