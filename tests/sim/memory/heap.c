#include "tests/sim/memory/heap.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

Allocation allocations[MAX_ALLOCATIONS];

static u64 bytes_in_use[MAX_DEVICES], last_serial;
static u32 last_number; // numbers go round, so that a stale pointer stays invalid for as long as possible

static u64 address_of(u32 number) {
    return (u64)(FIRST_DEVICE_TAG + current_device) << 56 | (u64)number << OFFSET_BITS;
}

static u64 mapping_bytes(u64 size) {
    return divide_up(size, SECTOR_BYTES) * (SECTOR_BYTES + sizeof(u32) + sizeof(History));
}

static bool find_free_number(void) {
    for (int tries = 0; tries < MAX_ALLOCATIONS; tries++) {
        last_number = last_number % (MAX_ALLOCATIONS - 1) + 1;
        if (!allocations[last_number].size) return true;
    }
    return false;
}

u64 heap_allocate(u64 bytes, bool is_mapped) {
    u64 on_card = is_mapped ? 0 : bytes;
    if (on_card > settings.memory_bytes - bytes_in_use[current_device] || bytes >> (OFFSET_BITS - 1) ||
        !find_free_number())
        return 0;
    u8 *memory =
        mmap(NULL, mapping_bytes(bytes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return 0;
    madvise(memory, mapping_bytes(bytes), MADV_HUGEPAGE);
    u64 sectors = divide_up(bytes, SECTOR_BYTES);
    u32 *written = (u32 *)(memory + sectors * SECTOR_BYTES);
    if (settings.only_kernels) memset(written, 0xff, sectors * sizeof *written);
    allocations[last_number] =
        (Allocation){bytes, memory, written, (History *)(written + sectors), ++last_serial, is_mapped, current_device};
    bytes_in_use[current_device] += on_card;
    return address_of(last_number);
}

bool heap_free(u64 address) {
    Allocation *allocation = heap_find(address, 1);
    if (!allocation || heap_offset(address)) return false;
    munmap(allocation->bytes, mapping_bytes(allocation->size));
    if (!allocation->is_mapped) bytes_in_use[current_device] -= allocation->size;
    *allocation = (Allocation){0};
    return true;
}

void heap_free_all(void) {
    for (u32 number = 1; number < MAX_ALLOCATIONS; number++)
        if (allocations[number].device == current_device) heap_free(address_of(number));
}

u64 heap_address_of(const void *bytes) {
    for (u32 number = 1; bytes && number < MAX_ALLOCATIONS; number++)
        if (allocations[number].bytes == bytes && allocations[number].device == current_device)
            return address_of(number);
    return 0;
}

u64 heap_bytes_in_use(void) {
    return bytes_in_use[current_device];
}

Explanation heap_explain(u64 address, u64 bytes) {
    Explanation why;
    u64 nearest = address + (1ull << (OFFSET_BITS - 1)); // so that an underrun gets a negative offset
    nearest -= heap_offset(nearest);
    const Allocation *allocation = heap_find(nearest, 1);
    if (!is_device_address(address))
        snprintf(why.text, sizeof why.text, "0x%" PRIx64 " is a %s, not a device address", address,
                 address < 1 << 16 ? "null pointer" : "host pointer");
    else if (device_of(address) != (u32)current_device)
        snprintf(why.text, sizeof why.text, "0x%" PRIx64 " is memory of device %u, used on device %d", address,
                 device_of(address), current_device);
    else if (!allocation)
        snprintf(why.text, sizeof why.text, "0x%" PRIx64 " is in memory that was freed or never allocated", address);
    else
        snprintf(why.text, sizeof why.text,
                 "out of bounds: %" PRIu64 " bytes at offset %" PRId64 " of an allocation of %" PRIu64, bytes,
                 (s64)(address - nearest), allocation->size);
    return why;
}

static bool is_written(const Allocation *allocation, u64 offset) {
    return allocation->written[offset / SECTOR_BYTES] >> offset % SECTOR_BYTES & 1;
}

static void mark_unwritten(const Allocation *allocation, u64 offset) {
    allocation->written[offset / SECTOR_BYTES] &= ~(1u << offset % SECTOR_BYTES);
}

static bool all_written(const Allocation *allocation, u64 begin, u64 end) {
    for (u64 sector = begin / SECTOR_BYTES; sector * SECTOR_BYTES < end; sector++)
        if (sector_mask(sector, begin, end) & ~allocation->written[sector]) return false;
    return true;
}

// Marks the range as written, and returns it for the caller to fill.
static u8 *claim(u64 address, u64 bytes) {
    Allocation *allocation = heap_find(address, bytes);
    u64 begin = heap_offset(address), end = begin + bytes;
    for (u64 sector = begin / SECTOR_BYTES; sector * SECTOR_BYTES < end; sector++)
        allocation->written[sector] |= sector_mask(sector, begin, end);
    return allocation->bytes + begin;
}

void heap_write(u64 address, const void *source, u64 bytes) {
    memcpy(claim(address, bytes), source, bytes);
}

void heap_fill(u64 address, const void *element, u32 element_bytes, u64 bytes) {
    if (!bytes) return;
    u8 *target = claim(address, bytes);
    memcpy(target, element, element_bytes);
    for (u64 done = element_bytes; done < bytes; done *= 2) memcpy(target + done, target, min_of(done, bytes - done));
}

void heap_read(void *target, u64 address, u64 bytes) {
    const Allocation *allocation = heap_find(address, bytes);
    u64 begin = heap_offset(address);
    memcpy(target, allocation->bytes + begin, bytes);
    if (all_written(allocation, begin, begin + bytes)) return;
    for (u64 i = 0; i < bytes; i++)
        if (!is_written(allocation, begin + i)) ((u8 *)target)[i] = POISON_BYTE;
}

void heap_copy(u64 target, u64 source, u64 bytes) {
    const Allocation *from = heap_find(source, bytes);
    u64 begin = heap_offset(source);
    heap_write(target, from->bytes + begin, bytes);
    if (all_written(from, begin, begin + bytes)) return;
    const Allocation *to = heap_find(target, bytes);
    for (u64 i = 0; i < bytes; i++)
        if (!is_written(from, begin + i)) mark_unwritten(to, heap_offset(target) + i);
}

void heap_export(void *target, u8 *written, u64 address, u64 bytes) {
    const Allocation *allocation = heap_find(address, bytes);
    u64 begin = heap_offset(address);
    memcpy(target, allocation->bytes + begin, bytes);
    for (u64 i = 0; i < bytes; i++) written[i] = is_written(allocation, begin + i);
}

void heap_import(u64 address, const void *source, const u8 *written, u64 bytes) {
    heap_write(address, source, bytes);
    const Allocation *allocation = heap_find(address, bytes);
    for (u64 i = 0; i < bytes; i++)
        if (!written[i]) mark_unwritten(allocation, heap_offset(address) + i);
}

static u32 touched_since(u32 first_block, Touch touch) {
    return touch.block >= first_block ? touch.own | touch.earlier : 0;
}

bool heap_touched_since(u32 first_block, u64 address, u64 bytes, bool counts_reads) {
    const Allocation *allocation = heap_find(address, bytes);
    u64 begin = heap_offset(address), end = begin + bytes;
    for (u64 sector = begin / SECTOR_BYTES; allocation && sector * SECTOR_BYTES < end; sector++) {
        const History *history = &allocation->history[sector];
        u32 touched = touched_since(first_block, history->write);
        if (counts_reads) touched |= touched_since(first_block, history->read);
        if (touched & sector_mask(sector, begin, end)) return true;
    }
    return false;
}
