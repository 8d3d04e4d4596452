#include "app/commands.h"
int command_demo(int count, const char *const *arguments)
{
    (void)count;
    (void)arguments;
    return 1;
}
