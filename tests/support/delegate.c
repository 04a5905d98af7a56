/* A LiteRT external delegate that takes a model's first RESHAPE. With the option "fault", it adds 1 to the first byte.
   With "fails", it warns of each node that it leaves to the CPU, as real ones do, and then fails to run its own.
   With "cannot_prepare", it fails at once and without a word.
   The structures are the leading fields of those in LiteRT's C interface. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { int size, data[]; } Ints;
typedef struct { int type; char *data; void *dims; float scale; int zero, allocation; size_t bytes; char rest[64]; } Tensor;
typedef struct { Ints *inputs, *outputs, *intermediates, *temporaries; void *user; } Node;
typedef struct { void *delegate; Ints *nodes; } Partition;
typedef struct Context Context;
typedef struct {
    void *(*init)(Context *, const char *, size_t);
    void *free, *prepare;
    int (*invoke)(Context *, Node *);
    void *profiling;
    int32_t code;
    const char *name;
    int version;
    void *external, *async;
    uint64_t in_place;
} Registration;
struct Context {
    size_t count;
    int (*plan)(Context *, Ints **);
    Tensor *tensors;
    void *impl, *resize, *report, *add;
    int (*node)(Context *, int, Node **, Registration **);
    int (*replace)(Context *, Registration, const Ints *, void *);
};
typedef struct { void *data; int (*prepare)(Context *, void *); void *rest[8]; } Delegate;

static int fault, fails, cannot_prepare;

static void *init(Context *context, const char *partition, size_t length) {
    Node *node;
    Registration *registration;
    context->node(context, ((Partition *)partition)->nodes->data[0], &node, &registration);
    return (void *)(intptr_t)node->inputs->data[0];
}

static int invoke(Context *context, Node *node) {
    Tensor *x = &context->tensors[(intptr_t)node->user], *y = &context->tensors[node->outputs->data[0]];
    if (fails) {
        fputs("ERROR: the graph is not supported by the driver that compiled it\n", stderr);
        return 1;
    }
    memmove(y->data, x->data, y->bytes);
    y->data[0] += fault;
    return 0;
}

static int prepare(Context *context, void *delegate) {
    Ints *plan;
    if (cannot_prepare)
        return 1;
    context->plan(context, &plan);
    for (int i = 0; i < plan->size; i++) {
        Node *node;
        Registration *registration;
        int taken[] = {1, plan->data[i]};
        context->node(context, taken[1], &node, &registration);
        if (fails && registration->code != 22)
            fprintf(stderr, "ERROR: unsupported op %d stays on the CPU\n", registration->code);
        if (registration->code == 22)
            return context->replace(context, (Registration){.init = init, .invoke = invoke, .name = "test"}, (Ints *)taken, delegate);
    }
    return 0;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report) {
    Delegate *delegate = calloc(1, sizeof *delegate);
    delegate->prepare = prepare;
    fault = count && !strcmp(keys[0], "fault") && !strcmp(values[0], "1");
    fails = count && !strcmp(keys[0], "fails");
    cannot_prepare = count && !strcmp(keys[0], "cannot_prepare");
    return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { free(delegate); }
