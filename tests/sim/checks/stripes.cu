// Each block of a grid tells its share of a step (templates/cuda/stripes.cuh). ROOM is the number of partials.
#define OPERAND_F16 0
#include "templates/cuda/stripes.cuh"

struct Units {
    static constexpr int LEAST_SHARED_TILES = 4;

    const Unit *all;
    int count;

    METHOD int units() const { return count; }
    METHOD Unit unit(int number) const { return all[number]; }
};

// The last four are of the share's first tile.
struct Share {
    long long begin, count, unit, item, first_partial, ranks;
};

extern "C" __global__ void tell_shares(const Unit *units, int count, Share *shares) {
    Units source = {units, count};
    Stripes<128, ROOM, Units> line(source);
    if (threadIdx.x || !line.count) return;
    Place place = line.locate(0);
    shares[blockIdx.x] = {static_cast<long long>(line.begin), line.count, place.unit, place.item,
                          line.first_partial(place),          place.ranks};
}
