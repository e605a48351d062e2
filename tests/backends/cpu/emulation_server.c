/* Runs the launches that emulation.py sends. Each piece of memory ends at a page that cannot be touched. */

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 65536, REPORT_SLOTS = 128 };

typedef struct { char *mapping, *data; int64_t mapped, size; } region;
typedef int32_t entry(int64_t *slots, int64_t first, int64_t last, void *scratch, int64_t *report, int64_t, int64_t);

_Alignas(64) char tegula_locks[PAGE];

static int64_t next(void) {
    int64_t value;
    if (!fread(&value, sizeof value, 1, stdin)) exit(0);
    return value;
}

static region guarded(int64_t size) {
    int64_t usable = (size + PAGE - 1) / PAGE * PAGE, mapped = usable + 2 * PAGE;
    char *mapping = mmap(NULL, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(mapping + PAGE, usable, PROT_READ | PROT_WRITE);
    return (region){mapping, mapping + PAGE + usable - size, mapped, size};
}

int main(void) {
    for (;;) {
        char path[32];
        snprintf(path, sizeof path, "./%d.so", (int)next());
        void *library = dlopen(path, RTLD_NOW);
        if (!library) return fputs(dlerror(), stderr);
        region scratch = guarded((next() + 63) / 64 * 64);
        memset(scratch.data, 0xFF, scratch.size);
        int64_t slot_count = next(), region_count = next(), slots[slot_count], answer[1 + REPORT_SLOTS] = {0};
        for (int slot = 0; slot < slot_count; slot++) slots[slot] = next();

        region regions[region_count + 1];
        for (region *each = regions; each < regions + region_count; each++) {
            int64_t origin = next();
            *each = guarded(next());
            for (int64_t users = next(); users; users--) slots[next()] += (int64_t)each->data - origin;
            if (!fread(each->data, each->size, 1, stdin)) return 1;
        }
        int64_t blocks = slots[0] * slots[1] * slots[2];
        if (blocks) answer[0] = ((entry *)dlsym(library, "run"))(slots, 0, blocks, scratch.data, answer + 1, 0, 0);

        fwrite(answer, sizeof answer, 1, stdout);
        for (region *each = regions; each < regions + region_count; each++) {
            fwrite(each->data, each->size, 1, stdout);
            munmap(each->mapping, each->mapped);
        }
        munmap(scratch.mapping, scratch.mapped);
        dlclose(library);
        fflush(stdout);
    }
}
