/* A library whose texts are placeholders, so that one build can be patched into any number. */
#define FOUR(text) text text text text

const char *identity(void) { return FOUR(FOUR("IIII")); }

#ifdef NOTE
__attribute__((section(".note.cuda.fwd_compatibility"), aligned(4), used)) static const struct {
    unsigned owner_size, content_size, type;
    char owner[20], content[256];
} note = {19, 256, 0, "NVIDIA Corporation", FOUR(FOUR(FOUR("NNNN")))};
#endif
