/* A model of libcuda, or with -DPROGRAM of nvidia-smi. Like the real ones, it has the GPUs whose
 * nodes are in /dev. FAULT names what it does wrong. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HAS(fault) (strcmp(FAULT, fault) == 0)

/* In PCI order. */
static const struct {
    int minor;
    const char *address;
} cards[] = {{2, "00000000:07:00.0"}, {3, "00000000:3B:00.0"}, {0, "00000000:86:00.0"}, {1, "00000001:05:00.0"}};
static int visible[4], count;

/* Gives 0, or CUDA's number for having no device. */
static int find_gpus(void) {
    for (int card = 0; card < 4; card++) {
        char node[32];
        sprintf(node, "/dev/nvidia%d", cards[card].minor);
        /* The first card is on every fake machine. */
        if (access(node, F_OK) == 0 || (HAS("SeesHiddenGpu") && card == 0))
            visible[count++] = card;
    }
    return count && access("/dev/nvidiactl", F_OK) == 0 ? 0 : 100;
}

#ifdef PROGRAM
int main(void) {
    if (!dlopen("libnvidia-ml.so.1", RTLD_NOW))
        return puts("NVIDIA-SMI couldn't find libnvidia-ml.so library in your system."), 12;
    if (find_gpus())
        return puts("No devices were found"), 6;
    for (int i = 0; i < count; i++)
        printf("GPU-%daaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee, %s\n", cards[visible[i]].minor, cards[visible[i]].address);
}
#else
static void *current;

int cuGetErrorName(int status, const char **name) { return *name = "CUDA_ERROR", 0; }
int cuDriverGetVersion(int *version) { return *version = 12040, 0; }
int cuInit(unsigned flags) { return HAS("DriverMismatch") ? 803 : access("/dev/nvidia-uvm", F_OK) ? 999 : find_gpus(); }
int cuDeviceGetCount(int *result) { return *result = count, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = visible[ordinal], 0; }
int cuDeviceGetUuid(uint8_t *uuid, int device) {
    memcpy(uuid, "\xaa\xaa\xaa\xaa\xbb\xbb\xcc\xcc\xdd\xdd\xee\xee\xee\xee\xee\xee", 16);
    return uuid[0] = (HAS("WrongGpu") ? 9 : cards[device].minor) << 4 | 0xa, 0;
}
int cuDevicePrimaryCtxRetain(const void **context, int device) { return *context = &cards[device], 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { return current = NULL, 0; }
int cuCtxSetCurrent(void *context) { return current = context, 0; }
int cuCtxSynchronize(void) { return HAS("KernelCrashes") ? 719 : 0; }
int cuModuleLoadData(const char **module, const char *ptx) {
    return *module = ptx, !current ? 201 : dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_NOW) ? 0 : 221;
}
int cuModuleGetFunction(const char **function, const char *module, const char *name) {
    return (*function = strstr(module, name)) ? 0 : 500;
}
int cuMemAlloc_v2(void **address, size_t size) { return *address = calloc(size, 1), 0; }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, void *stream, void **parameters, void **extra) {
    if (grid_x * grid_y * grid_z * block_y * block_z != 1 || shared || stream || extra)
        return 1;
    for (unsigned i = 0; i < block_x - HAS("WrongResult"); i++)
        (*(uint32_t **)parameters[0])[i] = i * i + *(uint32_t *)parameters[1];
    return 0;
}
#endif
