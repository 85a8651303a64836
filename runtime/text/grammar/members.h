// The properties of an object while it is compiled. A key is a member once any subschema names it, and the others lie
// in regions. Shapes share their members, so a draft takes a copy before it changes them.
#pragma once

#include "runtime/text/grammar/schema.h"

Member *members_find(const Shape *object, const char *name); // or NULL

// The member of this name, or else one with the value that the key has while it is undeclared.
bool members_get(Reader *reader, const Shape *object, const char *name, Member *member);

bool members_copy(Reader *reader, Shape *draft, size_t more); // with room for `more`
bool members_index(Reader *reader, Shape *draft);             // makes its words anew

// These add the object with this member in place of any of its name; or with that of `name` required, if it has one.
bool members_add_with(Reader *reader, const Shape *object, Member member, Shapes *out);
bool members_require_tag(Reader *reader, Shape *object, const json_t *name, Shapes *out);

// Whether both are objects, and it is easy to show that the first has no values that the other lacks.
bool members_are_within(Reader *reader, const Shape *object, const Shape *other);

bool node_has_key(Reader *reader, Node *keys, const Word *key, bool *has);
