// Preloaded into a process, it makes reads of chosen files go wrong inside C code.
//
// FILE.fault holds a kind, a number, the first offset that is affected and how many reads are.
// Each such read adds a byte to FILE.met.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

// Returns whether the read fails. A slow one has its size cut.
static bool meet_fault(int descriptor, off64_t offset, size_t* size) {
    char link[64], path[4096], kind[16];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, path, sizeof path - 8);
    if (length < 0) return false;
    strcpy(path + length, ".fault");
    FILE* rule = fopen(path, "r");
    if (!rule) return false;
    long number, first, times;
    int fields = fscanf(rule, "%15s %ld %ld %ld", kind, &number, &first, &times);
    fclose(rule);
    if (fields < 4 || offset < first) return false;

    strcpy(path + length, ".met");
    int met = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
    bool applies = write(met, "x", 1) == 1 && lseek(met, 0, SEEK_CUR) <= times;
    close(met);
    if (!applies) return false;
    if (!strcmp(kind, "segfault")) *(volatile int*)nullptr = 0;
    if (!strcmp(kind, "signal")) raise(number);
    if (!strcmp(kind, "exit")) _exit(number);
    while (!strcmp(kind, "hang")) sleep(1);
    if (!strcmp(kind, "slow")) {
        usleep(50000);
        if (*size > size_t(number)) *size = number;
        return false;
    }
    errno = number;
    return true;
}

extern "C" ssize_t pread64(int descriptor, void* out, size_t size, off64_t offset) {
    static auto real = decltype(&pread64)(dlsym(RTLD_NEXT, "pread64"));
    return meet_fault(descriptor, offset, &size) ? -1 : real(descriptor, out, size, offset);
}

extern "C" ssize_t pread(int descriptor, void* out, size_t size, off_t offset) {
    return pread64(descriptor, out, size, offset);
}

// Python's `os.preadv`, which is only ever given one buffer.
extern "C" ssize_t preadv64v2(int descriptor, const iovec* parts, int, off64_t offset, int) {
    return pread64(descriptor, parts->iov_base, parts->iov_len, offset);
}

// What libsndfile uses.
extern "C" ssize_t read(int descriptor, void* out, size_t size) {
    static auto real = decltype(&read)(dlsym(RTLD_NEXT, "read"));
    off64_t offset = lseek64(descriptor, 0, SEEK_CUR);
    return offset >= 0 && meet_fault(descriptor, offset, &size) ? -1 : real(descriptor, out, size);
}
