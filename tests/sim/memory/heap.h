// Device memory, and the host's view of it.
//
// A device address is its device's tag, an allocation's number and an offset. The host cannot dereference it, no host
// pointer looks like it, and no overrun reaches another allocation.
#pragma once

#include "tests/sim/card.h"

enum { SECTOR_BYTES = 32, POISON_BYTE = 0xff }; // poison is a NaN in every float type
enum { OFFSET_BITS = 40, MAX_ALLOCATIONS = 1 << 16, FIRST_DEVICE_TAG = 0xd0 };

// Masks over a sector have one bit a byte.

// Who last read, or last wrote, a sector.
typedef struct Touch {
    u32 block;   // a serial number; 0: nobody
    u32 own;     // the bytes which that block touched
    u32 earlier; // those which earlier blocks of its launch touched
} Touch;

typedef struct History {
    Touch read, write;
    u32 published;        // bytes that their writer has released to the other blocks of its launch
    u32 turn, turn_bytes; // which warp wrote last and after how many of its block's barriers, and what it wrote
} History;

// The three arrays are mapped on demand, so memory that nothing touches costs nothing.
typedef struct Allocation {
    u64 size; // 0: free
    u8 *bytes;
    u32 *written;     // a mask a sector
    History *history; // one a sector
    u64 serial;       // counts allocations from 1 and, unlike the number in an address, is never reused
    bool is_mapped;   // it is the host's memory
    int device;
} Allocation;

extern Allocation allocations[MAX_ALLOCATIONS];

static inline u32 device_of(u64 address) {
    return (address >> 56) - FIRST_DEVICE_TAG;
}

static inline bool is_device_address(u64 address) {
    return device_of(address) < MAX_DEVICES;
}

static inline bool ranges_overlap(u64 a, u64 a_bytes, u64 b, u64 b_bytes) {
    return a_bytes && b_bytes && a < b + b_bytes && b < a + a_bytes;
}

static inline u64 heap_offset(u64 address) {
    return address & ((1ull << OFFSET_BITS) - 1);
}

// The allocation of the current device that holds all of the range, or NULL.
static inline Allocation *heap_find(u64 address, u64 bytes) {
    Allocation *allocation = &allocations[(address >> OFFSET_BITS) % MAX_ALLOCATIONS];
    bool inside = bytes <= allocation->size && heap_offset(address) <= allocation->size - bytes;
    return device_of(address) == (u32)current_device && inside ? allocation : NULL;
}

// The part of [begin, end) that lies in `sector`, which it must overlap.
static inline u32 sector_mask(u64 sector, u64 begin, u64 end) {
    s64 start = sector * SECTOR_BYTES;
    return UINT32_MAX << max_of(0, begin - start) & UINT32_MAX >> max_of(0, start + SECTOR_BYTES - end);
}

typedef struct Explanation {
    char text[160];
} Explanation;

// Why heap_find found nothing.
Explanation heap_explain(u64 address, u64 bytes);

// These five are for the current device. This gives 0 when it is full. Mapped memory takes none of it.
u64 heap_allocate(u64 bytes, bool is_mapped);
// False unless `address` is the start of an allocation.
bool heap_free(u64 address);
void heap_free_all(void);
// The allocation whose `bytes` these are; 0 if there is none.
u64 heap_address_of(const void *bytes);
u64 heap_bytes_in_use(void);

// These take ranges that heap_find accepts. Unwritten bytes are read as poison, and stay unwritten when copied.
void heap_write(u64 address, const void *source, u64 bytes);
void heap_read(void *target, u64 address, u64 bytes);
void heap_copy(u64 target, u64 source, u64 bytes);
void heap_fill(u64 address, const void *element, u32 element_bytes, u64 bytes);

// The same, with a byte in `written` for each of the range, which is 0 where that is unwritten.
void heap_export(void *target, u8 *written, u64 address, u64 bytes);
void heap_import(u64 address, const void *source, const u8 *written, u64 bytes);

// Whether blocks from the serial number `first_block` on wrote any of the range, or with `counts_reads` read any.
bool heap_touched_since(u32 first_block, u64 address, u64 bytes, bool counts_reads);
