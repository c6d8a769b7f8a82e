<!-- What both tasks share: the arm, the floor, the light and the solver's options. -->
<mujoco>
  <include file="../robot/panda.xml"/>
  <option cone="elliptic">
    <flag eulerdamp="disable" island="disable"/>
  </option>
  <size memory="256K"/>
  <visual>
    <headlight ambient=".45 .45 .45" diffuse=".45 .45 .45" specular="0 0 0"/>
    <quality shadowsize="0"/>
  </visual>
  <default>
    <default class="solid">
      <geom type="box" contype="0" friction=".3" rgba=".35 .47 .65 1"/>
      <default class="glass"><geom rgba=".7 .85 1 .18"/></default>
      <!-- The hood stops an upright peg. This stops the ball alone 2 mm higher, if the peg tilts. -->
      <default class="ceiling"><geom conaffinity="2" group="4"/></default>
      <default class="decor"><geom conaffinity="0" rgba=".72 .66 .56 1"/></default>
    </default>
  </default>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="1 1 1" rgb2=".75 .8 .87" width="32" height="32"/>
  </asset>
  <worldbody>
    <light pos=".3 -.6 1.5" dir=".1 .4 -1" diffuse=".35 .35 .35" castshadow="false"/>
    <geom class="decor" pos=".3 0 -.01" size=".6 .45 .01" rgba=".55 .57 .6 1"/>
  </worldbody>
</mujoco>
